"""Folders of videos, streams, and what is held of their frames."""

import gc
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import pytest
from commands import call, refusal, wait_for
from footage import write_video

from scnn import publishing
from scnn.data import demo, live
from scnn.data.footage import read_arrays, resize
from scnn.data.video import read_video
from scnn.errors import UserError
from scnn.inference import keeping, sources

FRAMES = demo.render("car", 7, 40)[0]


def write_yuv(path, frames, rotation=0):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, {"qp": "0", "preset": "ultrafast", "g": "10"})
        stream.height, stream.width = frames.shape[1:3]
        if rotation:
            stream.set_display_rotation(rotation)
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")))
        container.mux(stream.encode())
    return path


def rows(folder):
    return np.loadtxt(folder / "boxes.csv", delimiter=",", skiprows=1, ndmin=2)


@pytest.fixture
def words(trained, tmp_path):
    return ["predict", f"checkpoint={trained['checkpoint']}", "engine=eager", f"outputs={tmp_path}"]


@pytest.fixture
def server():
    """Serves its `body` on the loopback address, over and over if it is `endless`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if own.body else 404)
            self.send_header("Content-Type", own.kind)
            if not own.endless:
                self.send_header("Content-Length", str(len(own.body)))
            self.end_headers()
            self.wfile.write(own.body)
            while own.endless:
                self.wfile.write(own.body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as own:
        own.body, own.kind, own.endless, own.handle_error = b"", "video/mp2t", False, lambda *_: None
        own.address = f"http://user:secret@127.0.0.1:{own.server_port}/secret?key=secret"
        threading.Thread(target=own.serve_forever, args=[0.02]).start()
        yield own
        own.endless = False
        own.shutdown()


@pytest.mark.parametrize("rotation", [0, 90, 180])
def test_scaling_in_one_step_is_near_scaling_the_whole_frame(tmp_path, rotation):
    frame = next(read_video(write_yuv(tmp_path / "a.mp4", FRAMES[:1, :80].repeat(4, 1).repeat(4, 2), rotation)))
    assert frame.size == frame.pixels.shape[1::-1]
    assert 0 < np.abs(frame.scaled(120, 160) - resize(frame.pixels, 120, 160).astype(float)).mean() < 3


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


def test_a_stream_gives_the_files_rows_and_keeps_its_password(words, tmp_path, server, capsys, monkeypatch):
    monkeypatch.setattr(keeping, "BUDGET_BYTES", 3 * FRAMES[0].nbytes)
    stream = [*words, f"source={server.address}", "detect_every=3", f"out={tmp_path}/live"]
    assert "secret" not in (message := refusal(*stream)) and "404" in message
    server.body = write_yuv(tmp_path / "a.ts", FRAMES).read_bytes()
    call(*stream)
    call(*words, f"source={tmp_path}/a.ts", "detect_every=3", f"out={tmp_path}/file")
    assert "secret" not in "".join(capsys.readouterr())
    np.testing.assert_allclose(rows(tmp_path / "live"), rows(tmp_path / "file"), atol=0.02)
    videos = ([frame.pixels for frame in read_video(tmp_path / name / "annotated.mp4")] for name in ("live", "file"))
    assert np.abs(np.subtract(*videos, dtype=float)).mean() < 0.5
    assert "earlier prediction" in refusal(*stream)
    server.body = server.body[188 * 20 :]  # joined between two key frames
    call(*stream, "overwrite=true", "max_frames=25")
    assert len(rows(tmp_path / "live")) == 25


def test_ctrl_c_is_the_end_of_a_live_source(words, tmp_path, server):
    server.body, server.endless = write_yuv(tmp_path / "a.ts", FRAMES).read_bytes(), True
    growing = tmp_path / "live/.scnn-unfinished/boxes.csv"
    process = subprocess.Popen(
        [sys.executable, "-m", "scnn", *words, f"source={server.address}", f"out={tmp_path}/live"]
    )
    try:
        wait_for(lambda: growing.exists() and growing.read_text().count("\n") > 50)
    finally:
        process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 0 and len(rows(tmp_path / "live")) >= 50
    assert len(list(read_video(tmp_path / "live/annotated.mp4"))) >= 49


def test_a_recording_outlives_a_failure_and_the_next_run(words, tmp_path, server, monkeypatch):
    server.body = write_yuv(tmp_path / "a.ts", FRAMES).read_bytes()
    stream = [*words, f"source={server.address}", f"out={tmp_path}/live"]

    def full_disk(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(publishing, "write_json", full_disk)
        assert "No space" in refusal(*stream)
    assert "cut off" in refusal(*words, f"source={tmp_path}/a.ts", f"out={tmp_path}/live")
    assert len(rows(tmp_path / "live/.scnn-unfinished")) == 40


def test_a_stream_reads_no_local_file(words, tmp_path, server):
    local = write_yuv(tmp_path / "a.ts", FRAMES)
    server.kind = "application/vnd.apple.mpegurl"
    server.body = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nfile://{local}\n#EXT-X-ENDLIST\n".encode()
    assert "not a readable video" in refusal(*words, f"source={server.address}")
    assert "starts with one of" in refusal(*words, f"source=file://{local}")
    assert "not a readable video" in refusal(*words, f"source={os.devnull}")


def test_a_silent_server_is_given_up(monkeypatch):
    monkeypatch.setattr(live, "PATIENCE", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(UserError, match="no answer"):
        next(live.read_live(f"tcp://127.0.0.1:{silent.getsockname()[1]}"))


def test_skipped_frames_are_small_and_waiting_ones_go_to_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(keeping, "BUDGET_BYTES", 2 * FRAMES[0].nbytes)
    held = list(sources.prepared(read_arrays(FRAMES[:10], 25), (128, 128), 4, keeping.Keeper(tmp_path), True, False))
    assert [len(own.pixels) for own in held] == [128, 32, 32, 32, 128, 32, 32, 32, 128, 128]
    kept = {number: own.original[5:9, 3:] for number, own in enumerate(held) if own.original is not None}
    np.testing.assert_array_equal(list(kept.values()), FRAMES[[0, 4, 8, 9], 5:9, 3:])
    assert len(list(tmp_path.glob("*/*"))) == 2
    held.clear()
    gc.collect()
    assert not list(tmp_path.iterdir())
