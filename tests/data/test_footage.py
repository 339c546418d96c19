from fractions import Fraction

import av
import numpy as np
import pytest
from commands import call
from footage import write_video
from PIL import Image

from scnn.data.cache import FrameCache
from scnn.data.dataset import index_of
from scnn.inference.sources import frames_of
from scnn.video.decoding import read_video

FRAMES = np.random.default_rng(0).integers(0, 255, (1, 8, 8, 3), np.uint8).repeat(4, 1).repeat(6, 2).repeat(12, 0)


def encode(path, codec, frames=FRAMES, given="rgb24", pix_fmt="yuv420p", options=None, container=None, aspect=None):
    with av.open(str(path), "w", format=container) as file:
        stream = file.add_stream(codec, 25, options)
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], pix_fmt
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        for pixels in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format=given)))
        file.mux(stream.encode())
    return path


def clips(root, cache):
    found = index_of({"_target_": "scnn.data.sources.videos", "root": str(root)}, cache)
    assert not found.problems
    return found.clips


@pytest.mark.parametrize("name,container", [("a.h264", "h264"), ("a.m2ts", "mpegts"), ("a.camera", "nut")])
def test_any_container(tmp_path, cache, name, container):
    encode(tmp_path / name, "libx264", container=container)
    (tmp_path / "a.txt").write_text("1,2,3,4\n" * 12)
    np.testing.assert_allclose(clips(tmp_path, cache)[0].times, np.arange(12) / 25, atol=1e-3)


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_avi_with_b_frames_has_even_times(tmp_path, codec):
    path = encode(tmp_path / "a.avi", codec, options={"bf": "3", "b_strategy": "0"})
    assert [frame.time for frame in read_video(path)] == pytest.approx(np.arange(12) / 25)


def test_a_cover_picture_is_not_the_video(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as file:
        cover, film = file.add_stream("mjpeg", 25), file.add_stream("libx264", 25)
        cover.pix_fmt, cover.width, cover.height, film.width, film.height = "yuvj420p", 16, 16, 48, 32
        for stream, frames in ((cover, FRAMES[:1]), (film, FRAMES)):
            for pixels in frames:
                file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
            file.mux(stream.encode())
    assert [frame.pixels.shape for frame in read_video(tmp_path / "a.mkv")] == [(32, 48, 3)] * 12


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "ts"])
def test_pixels_that_are_not_square_are_shown_as_a_player_shows_them(tmp_path, trained, suffix):
    path = encode(tmp_path / f"a.{suffix}", "libx264", aspect=Fraction(4, 3))
    shown = write_video(tmp_path / "shown.mp4", [frame.pixels for frame in read_video(path)])
    for source in (path, shown):
        call(
            "predict",
            f"checkpoint={trained['checkpoint']}",
            "engine=eager",
            f"source={source}",
            f"out={tmp_path / source.stem}",
        )
    with av.open(str(tmp_path / "a/annotated.mp4")) as file:
        stream = file.streams.video[0]
        assert (stream.width, stream.height, stream.sample_aspect_ratio or 1) == (64, 32, 1)
    assert (tmp_path / "a/boxes.csv").read_text() == (tmp_path / "shown/boxes.csv").read_text()


def test_a_thermal_video_that_starts_behind_its_shutter_does_not_turn_white(tmp_path):
    frames = np.random.default_rng(0).normal(7000, 10, (60, 32, 48))
    frames[:, 8:14, 8:14] += 150
    frames[:20] -= 150
    frames[:20, 8:14, 8:14] -= 150
    source = encode(tmp_path / "a.mkv", "ffv1", frames.astype(np.uint16), "gray16le", "gray16le")
    *_, last = frames_of(source, 30)
    assert last.pixels[8:14, 8:14].mean() - last.pixels[16:].mean() > 60


@pytest.mark.parametrize("kind", ["png", "tif", "mkv"])
def test_thermal_frames_show_the_target_alike_in_training_and_prediction(tmp_path, cache, kind):
    frames = np.random.default_rng(0).normal(7000, 10, (6, 32, 48))
    frames[:3, 8:14, 8:14] += 150  # then it leaves, and the rest must not brighten
    source = tmp_path / ("a.mkv" if kind == "mkv" else "a")
    if kind == "mkv":
        encode(source, "ffv1", frames.astype(np.uint16), "gray16le", "gray16le")
    else:
        source.mkdir()
        for number, frame in enumerate(frames):
            Image.fromarray(frame.astype(np.uint16) if kind == "png" else np.float32(frame / 25)).save(
                source / f"{number}.{kind}"
            )
    (tmp_path / "a.txt").write_text("8,8,6,6\n" * 6)
    cached = FrameCache(clips(tmp_path, cache), 32, 48, cache).read(0, range(6))
    assert cached[0, 8:14, 8:14].mean() - cached[0, 16:].mean() > 120
    assert np.ptp(cached[:, 16:].mean((1, 2, 3))) < 3
    np.testing.assert_array_equal([frame.pixels for frame in frames_of(source, 30)], cached)
