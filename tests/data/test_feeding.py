from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from footage import write_images, write_sequence
from networks import BACKBONES, spec_of
from PIL import Image
from pytorch_lightning import Trainer

import scnn
from scnn.data import crops, demo
from scnn.data.augmentation import Augmentation
from scnn.data.cache import FrameCache
from scnn.data.dataset import Dataset
from scnn.data.module import VideoData
from scnn.data.sampler import Sampler, Step
from scnn.errors import UserError
from scnn.report.inspection import reconstruction_errors
from scnn.schemes import Snippet, Stack


@pytest.fixture
def opened(tmp_path):
    """Each frame's grey level is its number, counted from 1."""
    write_sequence(tmp_path / "data/long", 60, name="{}.png")
    write_sequence(tmp_path / "data/short", 10, name="{}.png")

    def open_it():
        description = {"_target_": "scnn.data.sources.videos", "root": str(tmp_path / "data"), "split": "time"}
        dataset = Dataset(description, tmp_path / "cache")
        return dataset, FrameCache(dataset.clips, 8, 8, tmp_path / "cache")

    return open_it


def test_the_cache_is_built_once_and_again_when_a_source_changes(opened, tmp_path, capsys):
    sources = sorted((tmp_path / "data").rglob("*"))
    with ThreadPoolExecutor(3) as pool:
        caches = [future.result()[1] for future in [pool.submit(opened) for _ in range(3)]]
    assert capsys.readouterr().err.count("70 frames need") == 1
    assert all(cache.read(0, range(0, 60, 59))[:, 0, 0, 0].tolist() == [1, 60] for cache in caches)
    Image.new("RGB", (32, 24), "white").save(tmp_path / "data/short/img/2.png")
    (tmp_path / "cache/frames/.left.part").touch()
    assert opened()[1].read(1, range(1, 2)).min() == 255
    assert "10 frames need" in capsys.readouterr().err
    assert len(list((tmp_path / "cache/frames").glob("*.rgb"))) == 2 and not list(tmp_path.rglob("*.part"))
    assert sorted((tmp_path / "data").rglob("*")) == sources


def test_a_compressed_cache_gives_the_same_frames_and_is_made_again_if_cut_short(cache, tmp_path):
    clips = Dataset({"_target_": "scnn.data.sources.demo", "clips": 12}, cache).clips[:2]
    raw, compressed = (FrameCache(clips, 40, 48, tmp_path, compress) for compress in (False, True))
    path = compressed.files[1].path
    path.write_bytes(path.read_bytes()[:-100])
    compressed = FrameCache(clips, 40, 48, tmp_path, compress=True)
    for frames in (range(len(clips[1])), range(5, 20, 3)):
        np.testing.assert_array_equal(compressed.read(1, frames), raw.read(1, frames))


def test_validation_takes_a_sample_of_a_large_split(cache):
    dataset = Dataset({"_target_": "scnn.data.sources.demo", "clips": 12}, cache)
    pieces = dataset.sample("train", frames=64, piece_frames=16)
    assert len({piece.clip for piece in pieces}) == 4 and all(piece.stop - piece.start <= 16 for piece in pieces)
    assert {piece.clip for piece in pieces} <= {segment.clip for segment in dataset.split["train"]}
    assert dataset.sample("val", frames=10_000, piece_frames=16) == dataset.split["val"]


def test_a_cropped_snippet_has_the_sources_of_its_whole_frames(cache):
    dataset = Dataset({"_target_": "scnn.data.sources.demo", "clips": 12}, cache)
    whole, cropped = (
        Sampler(dataset, dataset.frames(96, 96), 9, 3, Snippet(m=2), 1, crop, crop_snippets=True)[Step(0, False)]
        for crop in (None, 32)
    )
    assert cropped.frames.shape == (3, 16, 3, 48, 48) and torch.equal(cropped.times, whole.times)
    overlap = (cropped.sources.mT @ whole.sources / 16).square().sum((1, 2)) / 2  # 1 if they span the same plane
    assert overlap.min() > 0.98


def test_a_frames_zoom_does_not_depend_on_its_clip(cache):
    dataset = Dataset({"_target_": "scnn.data.sources.demo", "clips": 12}, cache)
    data = VideoData(dataset, spec_of(BACKBONES["vgg11"], 32, m=4), augment=Augmentation(shift=0))
    zooms = defaultdict(list)  # by the box, which tells the frames apart
    for batch in (data.sampler[Step(seed, True)] for seed in range(10)):
        for before, after in zip(batch.targets[:, 0], data.augmented(batch).targets[:, 0], strict=True):
            zooms[tuple(before.tolist())].append((after[2] / before[2]).log().item())
    spreads = [np.ptp(of_one_frame) for of_one_frame in zooms.values() if len(of_one_frame) > 1]
    assert np.nanmax(spreads) > 0.3  # of a possible 0.5


def test_a_full_disk_is_refused_before_writing(opened, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(UserError, match="not enough disk"):
        opened()


def test_a_frame_of_another_size_is_named(opened, tmp_path):
    write_images(tmp_path / "data/long/img", 1, "{}.png", first=7, size=(10, 10))
    with pytest.raises(UserError, match=r"7\.png: 10x10 pixels in a sequence of 32x24"):
        opened()


@pytest.mark.parametrize("every", [1, 2])
def test_snippets_stay_in_the_training_part_and_are_not_padded(opened, every):
    sampler = Sampler(*opened(), batch_frames=8, batch_snippets=3, scheme=Snippet(N=16), every=every)
    numbers = [sampler[Step(seed, False)].frames[:, :, 0, 0, 0].int() for seed in range(60)]
    assert all((own.diff() == every).all() and own.max() <= 42 for own in numbers)
    assert {own.shape[1] for own in numbers} == {16, 6 // every + 1}
    assert sampler[Step(0, True)].frames.shape[:2] == (8, 1)


def test_only_labelled_frames_are_drawn_alone_and_each_snippet_holds_one(opened, tmp_path):
    rows = "".join(f"{frame},2,3,8,9\n" for frame in range(0, 60, 10))
    (tmp_path / "data/long/groundtruth_rect.txt").write_text("frame,x,y,w,h\n" + rows)
    sampler = Sampler(*opened(), batch_frames=8, batch_snippets=3, scheme=Snippet(2, 4), every=1)
    assert all(sampler[Step(seed, True)].labelled.all() for seed in range(20))
    snippets = torch.cat([sampler[Step(seed, False)].labelled for seed in range(20)])
    assert snippets.any(1).all() and not snippets.all()


def test_a_stacks_background_is_the_mean_of_a_training_snippet_around_it(opened):
    sampler = Sampler(*opened(), batch_frames=8, batch_snippets=1, scheme=Stack(4, 8), every=1)
    for batch in (sampler[Step(seed, False)] for seed in range(20)):
        numbers, means = batch.frames[:, :, 0, 0, 0].float(), batch.background[:, 0, 0, 0, 0].float()
        assert numbers.shape[1] == 4 and ((numbers.mean(1) - means).abs() <= 2.5).all() and means.max() <= 39


def test_the_datamodule_extracts_each_snippets_sources_by_ica(cache):
    dataset = Dataset({"_target_": "scnn.data.sources.demo", "clips": 12}, cache)
    data = VideoData(dataset, spec_of(BACKBONES["vgg11"], 32, m=4), batch_snippets=3, per_frame_share=0)
    data.trainer = Trainer(accelerator="cpu", max_epochs=1, logger=False, enable_checkpointing=False)
    batch = next(iter(data.train_dataloader()))
    frames = data.sampler[Step(batch.seed, False)].frames  # before their augmentation
    independent, principal = (scnn.extract(frames, 4, ica=ica, seed=batch.seed).sources for ica in (True, False))
    torch.testing.assert_close(batch.sources.float(), independent, atol=1e-3, rtol=0)
    assert batch.sources.shape == (3, 16, 4) and (batch.sources.abs() - principal.abs()).abs().max() > 0.1


def test_crops_are_drawn_where_something_moves():
    still, moved = np.zeros((2, 80, 120, 3), np.uint8)
    moved[20:32, 100:112] = 200
    places = np.array([crops.moving_place(still, moved, np.random.default_rng(seed)) for seed in range(20)])
    assert (abs(places - [104, 24]) <= 4).all()


def test_augmentation_moves_boxes_with_the_pixels_and_a_snippet_as_one():
    frames = torch.zeros(12, 2, 80, 120, 3, dtype=torch.uint8)
    frames[:, :, 20:40, 30:54] = 255
    moved, boxes = Augmentation()(frames.movedim(-1, 2), torch.tensor([0.35, 0.375, 0.2, 0.25]).repeat(12, 2, 1), 1)
    assert torch.equal(moved[:, 0], moved[:, 1]) and (boxes[:, 0, 0] > 0.5).any()
    for image, box in zip(moved[:, 0].float().mean(1), boxes[:, 0], strict=True):
        places = (image > 128).nonzero().flip(1).float()
        low, high = places.amin(0), places.amax(0) + 1
        wanted = torch.cat([(low + high) / 2, high - low])
        torch.testing.assert_close(box * torch.tensor([120, 80] * 2), wanted, atol=1.2, rtol=0)


def test_a_crop_keeps_its_box_on_the_target():
    frames = torch.zeros(40, 1, 3, 120, 200, dtype=torch.uint8)
    frames[..., 50:60, 20:36] = 255
    targets = torch.tensor([28 / 200, 55 / 120, 16 / 200, 10 / 120]).repeat(40, 1, 1)
    regions, seen = crops.choose_regions(targets, (120, 200, 3), 64, [], np.random.default_rng(0))
    wide = torch.stack([example[..., *region] for example, region in zip(frames, regions, strict=True)])
    windows, boxes = crops.trimmed(wide, seen, 64)
    shown = ~boxes[:, 0, 0].isnan()
    assert windows.shape[2:] == (3, 64, 64) and 10 < shown.sum() < 40
    for image, (x, y, w, h) in zip(windows[shown, 0, 0], 64 * boxes[shown, 0], strict=True):
        assert image[int(y), int(x)] == 255 and (w.round(), h.round()) == (16, 10)


def test_the_demo_moves_as_the_drone_clips_do(real_data, cache):
    def motion(description):
        clips = Dataset(description, cache).clips
        snippets = np.array([clip.boxes[at : at + 16] for clip in clips for at in range(0, len(clip) - 15, 16)])
        paths = np.linalg.norm(np.diff(snippets[..., :2] + snippets[..., 2:] / 2, axis=1), axis=2).sum(1)
        errors = list(reconstruction_errors(clips, 16).values())
        return np.array([*errors[:14], np.nanmedian(paths / snippets[..., 2].mean(1))])

    ratios = motion({"_target_": "scnn.data.sources.demo", "clips": 60})
    ratios /= motion({"_target_": "scnn.data.sources.videos", "root": str(real_data / "uav")})
    assert ((ratios > 1 / 1.5) & (ratios < 1.5)).all()


def test_the_demo_is_seeded(tmp_path):
    folders = [demo.generate(tmp_path / name, 6, demo.write) for name in "ab"]
    first, second = ([path.read_bytes() for path in sorted(own.rglob("*.mp4"))] for own in folders)
    assert first == second
    np.testing.assert_array_equal(demo.render("boat", 1)[0], demo.render("boat", 1)[0])
    assert not np.array_equal(demo.render("boat", 1)[0][0], demo.render("boat", 2)[0][0])
