"""No frame is in two splits, however its footage was copied, dealt to folders or named."""

import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from footage import write_video, write_yuv
from PIL import Image

from scnn.data import demo
from scnn.data.dataset import Dataset
from scnn.errors import UserError

pytestmark = pytest.mark.usefixtures("elsewhere")


@cache
def flight(seed, count=40):
    """A dot before the one background that all flights share, and its boxes."""
    frames, random = np.tile(demo.render("car", 0, 1)[0], (count, 1, 1, 1)), np.random.default_rng(seed)
    phases = np.arange(count)[:, None] * random.uniform(0.05, 0.15, 2) + random.uniform(0, 6, 2)
    corners = (44 + 38 * np.sin(phases)).astype(int)
    for frame, (x, y) in zip(frames, corners, strict=True):
        frame[y : y + 6, x : x + 6] = 255
    return frames, np.c_[corners, np.full((count, 2), 6)]


def save(name, frames, boxes, write=write_video):
    (path := Path("data", f"{name}.mp4")).parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(write(path, frames).with_suffix(".txt"), boxes, "%d", ",")


def save_yolo(folder, name, frame, box):
    for kind in ("images", "labels"):
        Path("data", folder, kind).mkdir(parents=True, exist_ok=True)
    Image.fromarray(frame).save(f"data/{folder}/images/{name}.jpg")
    Path(f"data/{folder}/labels/{name}.txt").write_text("0 {} {} {} {}".format(*np.add(box, [3, 3, 0, 0]) / 96))


def opened(**keys):
    return Dataset({"_target_": "scnn.data.sources.videos", "root": "data", **keys}, "cache")


def names_by_split(dataset):
    return [{dataset.clips[segment.clip].entry.name for segment in segments} for segments in dataset.split.values()]


def test_copies_are_one_video_and_flights_before_one_background_are_not():
    for seed in range(4):
        save(f"a/flight{seed}", *flight(seed))
    shutil.copytree("data/a", "data/bytes", ignore=shutil.ignore_patterns("flight[123]*"))
    frames, boxes = flight(1)
    save("b/smaller", frames.reshape(-1, 48, 2, 48, 2, 3).mean((2, 4)).astype(np.uint8), boxes // 2, write_yuv)
    save("b/excerpt", *(values[10:] for values in flight(2)), write_yuv)
    save("b/half_rate", *(values[::2] for values in flight(3)))
    dataset = opened()
    copies = {clip.entry.name: clip.entry.video for clip in dataset.clips if clip.entry.name != clip.entry.video}
    names = ("bytes/flight0", "b/smaller", "b/excerpt", "b/half_rate")
    assert copies == {name: f"a/flight{seed}" for seed, name in enumerate(names)}

    training = {dataset.clips[clip].entry.name: stop for clip, _, stop in dataset.split["train"]}
    assert training["b/excerpt"] + 10 == training["a/flight2"] and 2 * training["b/half_rate"] == training["a/flight3"]
    assert all({copies.get(name, name) for name in names} <= names for names in names_by_split(opened(split="video")))
    Path("list.csv").write_text(
        "".join(f"{clip.entry.name},{'train' if 'a/' in clip.entry.name else 'test'}\n" for clip in dataset.clips)
    )
    with pytest.raises(UserError, match="would leak"):
        opened(split="list.csv")


def test_two_cameras_on_one_flight_are_one_video():
    for seed, name in enumerate(("one/infrared", "one/visible", "two/infrared", "two/visible")):
        save(name, *flight(seed, 10))
    assert [(clip.entry.video[:3], clip.start) for clip in opened().clips] == [("one", 0)] * 2 + [("two", 0)] * 2


def test_a_datasets_own_split_is_taken():
    for seed, name in enumerate(("train/a", "train/b", "valid/c", "test/d")):
        save(name, *flight(seed))
    assert names_by_split(opened()) == [{"train/a", "train/b"}, {"valid/c"}, {"test/d"}]
    shutil.rmtree("data/test")
    assert names_by_split(opened()) == [{"train/a", "train/b"}, {"train/a", "train/b"}, {"valid/c"}]

    save("valid/copy", *flight(0))
    assert opened().method == "time" and "would leak" in opened().notes[-1]
    with pytest.raises(UserError, match="train/a and valid/copy"):
        opened(split="own")


def test_a_yaml_file_names_the_splits_and_a_category_does_not():
    for seed, name in enumerate(("train/a", "night/b", "dusk/c", "noon/d")):
        save(name, *flight(seed, 10))
    assert opened().method == "time"
    Path("data/mine.yaml").write_text(
        "path: /elsewhere/set\ntrain: [noon, ../dusk]\nval: 'C:\\set\\train'\ntest: t.txt"
    )
    Path("data/t.txt").write_text("./night/b.mp4\n")
    assert names_by_split(opened()) == [{"noon/d", "dusk/c"}, {"train/a"}, {"night/b"}]


@pytest.mark.parametrize("name", ["{video}_mp4-{frame}_jpg.rf.{salt:032x}", "{video}.mp4#t={time:g}"])
def test_videos_whose_frames_were_dealt_to_the_splits_are_put_together(name):
    random = np.random.default_rng(0)
    for seed, video in enumerate("ab"):
        for number, (frame, box) in enumerate(zip(*flight(seed, 20), strict=True)):
            folder, fields = random.choice(["train", "train", "valid", "test"]), {"video": video, "frame": number}
            save_yolo(folder, name.format(**fields, time=number / 15, salt=random.integers(2**60)), frame, box)
            if folder == "train" and ".rf." in name:
                mirrored = np.array([90 - box[0], *box[1:]])
                save_yolo(folder, name.format(**fields, salt=random.integers(2**60)), frame[:, ::-1], mirrored)
    dataset = opened()
    assert dataset.method == "time" and "would leak" in dataset.notes[-1]
    assert [clip.entry.name for clip in dataset.clips] == ["a", "b"]
    for seed, clip in enumerate(dataset.clips):
        np.testing.assert_allclose(clip.boxes, flight(seed, 20)[1], atol=1e-6)
    assert dataset.frames(32, 32).read(1, range(20)).shape == (20, 32, 32, 3)


def test_numbered_frames_with_an_uploads_prefix_that_were_dealt():
    random = np.random.default_rng(0)
    for number, (frame, box) in enumerate(zip(*flight(0, 12), strict=True)):
        save_yolo("val" if number % 4 == 2 else "train", f"{random.integers(2**32):08x}-frame_{number}", frame, box)
    (clip,) = opened().clips
    np.testing.assert_allclose(clip.boxes, flight(0, 12)[1], atol=1e-6)


@pytest.mark.parametrize("are_photos", [True, False], ids=["photos", "shuffled frames"])
def test_frames_in_no_order_are_refused(are_photos):
    frames, boxes = flight(0, 40)
    for number, place in enumerate(np.random.default_rng(1).permutation(40)[: 10 if are_photos else 40]):
        frame = demo.render("car", number, 1)[0][0] if are_photos else frames[place]
        save_yolo("", f"{number:04}", frame, boxes[place])
    with pytest.raises(UserError, match="no video"):
        opened()
    assert opened(check_order=False).clips


def test_the_three_copies_of_mot17(real_data):
    dataset = opened(root=str(real_data / "more_cases/mot17-three-copies/root"), split="video")
    sequences = [{name.rpartition("-")[0] for name in names} for names in names_by_split(dataset)]
    assert sum(map(len, sequences)) == 7
