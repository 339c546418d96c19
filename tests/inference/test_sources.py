"""Folders of videos, and what is held of their frames."""

import gc
import re

import av
import numpy as np
import pytest
from commands import call, refusal, rows
from footage import write_images, write_video, write_yuv

from scnn.data import demo
from scnn.inference import frame_store, sources
from scnn.video import yuv
from scnn.video.decoding import read_video
from scnn.video.frames import read_arrays, resize

FRAMES = demo.render("car", 7, 40)[0]


@pytest.fixture
def words(trained, tmp_path):
    return ["predict", f"checkpoint={trained['checkpoint']}", "engine=eager", f"outputs={tmp_path}"]


@pytest.mark.parametrize("rotation", [0, 90, 180])
def test_scaling_as_yuv_is_near_scaling_the_whole_frame(tmp_path, rotation):
    frame = next(read_video(write_yuv(tmp_path / "a.mp4", FRAMES[:1, :80].repeat(4, 1).repeat(4, 2), rotation)))
    assert frame.size == frame.pixels.shape[1::-1]
    assert 0 < np.abs(frame.scaled(120, 160) - resize(frame.pixels, 120, 160).astype(float)).mean() < 3


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv444p", "yuv420p10le"])
@pytest.mark.parametrize("matrix", [1, 6], ids=["BT.709", "BT.601"])
@pytest.mark.parametrize("levels", [1, 2], ids=["limited", "full"])
def test_every_way_out_of_a_video_keeps_its_colours(tmp_path, pixel_format, matrix, levels):
    colour = (20, 200, 90)
    red_weight, blue_weight = {1: (0.2126, 0.0722), 6: (0.299, 0.114)}[matrix]
    luma = np.dot(colour, (red_weight, 1 - red_weight - blue_weight, blue_weight))
    chroma = np.array([(colour[2] - luma) / (2 - 2 * blue_weight), (colour[0] - luma) / (2 - 2 * red_weight)])
    values = [luma, *(128 + chroma)] if levels == 2 else [16 + luma * 219 / 255, *(128 + chroma * 224 / 255)]
    stored = av.VideoFrame(400, 300, pixel_format)
    for plane, value in zip(stored.planes, values, strict=True):
        is_deep = "10" in pixel_format
        np.frombuffer(plane, np.uint16 if is_deep else np.uint8)[:] = round(value * (4 if is_deep else 1))
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 25, width=400, height=300, pix_fmt=pixel_format)
        stream.codec_context.colorspace = stored.colorspace = matrix
        stream.codec_context.color_range = stored.color_range = levels
        container.mux([*stream.encode(stored), *stream.encode()])

    frame = next(read_video(tmp_path / "a.mkv"))
    for pixels in (frame.pixels, frame.scaled(96, 128), frame.scaled(75, 101)):
        assert pixels[40, 50].tolist() == pytest.approx(colour, abs=3)
    found = [plane[:, 9, 9] for plane in yuv.planes_of(frame.as_yuv())]
    assert np.concatenate(found).tolist() == pytest.approx(yuv.FROM_RGB @ (*colour, 1), abs=3)


def test_a_folder_of_videos_goes_on_after_a_bad_one(words, tmp_path, capsys):
    write_video(tmp_path / "clips/a.mp4", FRAMES[:3])
    write_video(tmp_path / "clips/a.MKV", FRAMES[:5])
    for name in ("0.mp4", "._a.mp4", "cover.jpg"):
        (tmp_path / "clips" / name).touch()
    message = refusal(*words, f"source={tmp_path}/clips", f"out={tmp_path}/clips")
    assert "0.mp4: not a readable video" in message and "._a" not in message
    assert [len(rows(tmp_path / "clips" / name)) for name in ("a-mp4", "a-MKV")] == [3, 5]
    shares = re.search(
        r"3 frames in .* frames/s \(decoding (\d+)%, network (\d+)%, writing (\d+)%", capsys.readouterr().out
    )
    assert sum(map(int, shares.groups())) == pytest.approx(100, abs=2)


def test_videos_among_more_photos_are_not_lost(words, tmp_path):
    write_images(tmp_path / "mixed", 3)
    for name in ("a", "b"):
        write_video(tmp_path / f"mixed/{name}.mp4", FRAMES[:5])
    for _ in range(2):  # the second run must not take the first one's video for footage
        call(*words, f"source={tmp_path}/mixed", f"out={tmp_path}/mixed")
    found = {path.parent.name: len(rows(path.parent)) for path in tmp_path.rglob("boxes.csv")}
    assert found == {"mixed": 3, "a-mp4": 5, "b-mp4": 5}


def test_skipped_frames_are_small_and_waiting_ones_go_to_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(frame_store, "BUDGET_BYTES", 2 * FRAMES[0].nbytes)
    held = list(
        sources.prepared(read_arrays(FRAMES[:10], 25), (128, 128), 4, frame_store.FrameStore(tmp_path), True, False)
    )
    assert [len(own.pixels) for own in held] == [128, 32, 32, 32, 128, 32, 32, 32, 128, 128]
    kept = {number: own.original[5:9, 3:] for number, own in enumerate(held) if own.original is not None}
    np.testing.assert_array_equal(list(kept.values()), FRAMES[[0, 4, 8, 9], 5:9, 3:])
    assert len(list(tmp_path.glob("*/*"))) == 2
    held.clear()
    gc.collect()
    assert not list(tmp_path.iterdir())
