"""Streams from servers on the loopback address, and their recordings."""

import json
import os
import re
import resource
import signal
import socket
import struct
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import StreamRequestHandler, TCPServer

import av
import numpy as np
import pytest
from commands import ROOT, call, refusal, rows, wait_for
from footage import write_yuv

import scnn
from scnn import publishing
from scnn.data import demo
from scnn.errors import UserError
from scnn.inference import frame_store
from scnn.video import live
from scnn.video.decoding import read_video

FRAMES = demo.render("car", 7, 40)[0]


@pytest.fixture
def words(trained, tmp_path):
    return ["predict", f"checkpoint={trained['checkpoint']}", "engine=eager", f"outputs={tmp_path}"]


@pytest.fixture
def server():
    """Serves its `body` on the loopback address, and then that or what is `repeated` if it is `endless`.

    The length that it states counts the `missing` bytes too. With None it states no length.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if own.body else 401)
            self.send_header("Content-Type", own.kind)
            if not own.endless and own.missing is not None:
                self.send_header("Content-Length", str(len(own.body) + own.missing))
            self.end_headers()
            self.wfile.write(own.body)
            while own.endless:
                self.wfile.write(own.repeated or own.body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as own:
        own.body, own.kind, own.endless, own.handle_error = b"", "video/mp2t", False, lambda *_: None
        own.missing, own.repeated = 0, b""
        own.address = f"http://user:secret@127.0.0.1:{own.server_port}/secret?key=secret"
        threading.Thread(target=own.serve_forever, args=[0.02]).start()
        yield own
        own.endless = False
        own.shutdown()


def test_a_stream_gives_the_files_rows_and_keeps_its_password(words, tmp_path, server, capsys, monkeypatch):
    monkeypatch.setattr(frame_store, "BUDGET_BYTES", 3 * FRAMES[0].nbytes)
    stream = [*words, f"source={server.address}", "detect_every=3", f"out={tmp_path}/live"]
    assert "secret" not in (message := refusal(*stream)) and "401" in message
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


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_is_the_end_of_a_live_source(words, tmp_path, server, stop):
    server.body, server.endless = write_yuv(tmp_path / "a.ts", FRAMES).read_bytes(), True
    growing = tmp_path / "live/.scnn-unfinished/boxes.csv"
    process = subprocess.Popen(
        [sys.executable, "-m", "scnn", *words, f"source={server.address}", f"out={tmp_path}/live"]
    )
    try:
        wait_for(lambda: growing.exists() and growing.read_text().count("\n") > 50)
    finally:
        process.send_signal(stop)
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


def test_a_password_is_in_no_message(words, trained, server, capsys):
    with pytest.raises(UserError) as error:
        list(scnn.load(trained["checkpoint"], engine="eager").stream(server.address))
    messages = ["".join(traceback.format_exception(error.value)), str(error.value.__context__)]
    host = f"127.0.0.1:{server.server_port}"
    for address in (server.address, f"http://user:secret=a secret@{host}", f"http://{host}/?key=secret"):
        messages += [refusal(*words, word) for word in (address, f"source= {address}", f"--source={address}")]
        messages.append(refusal("benchmark", *words[1:], f"source={address}"))
        messages.append(refusal("evaluate", f"checkpoint={address}"))
    assert "secret" not in "".join([*messages, *capsys.readouterr()])


def playable_frames(path):
    count = 0
    with suppress(av.FFmpegError), av.open(str(path)) as file:
        for _ in file.decode(video=0):
            count += 1
    return count


@pytest.mark.parametrize("end", ["kill", "full disk"])
def test_a_recording_that_is_cut_off_plays(tmp_path, server, end):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    server.body, server.endless = write_yuv(tmp_path / "a.ts", FRAMES).read_bytes(), True
    checkpoint, kept = ROOT / "tests/stored/format2/objects/checkpoints/best.ckpt", tmp_path / ".scnn-unfinished"
    command = ["predict", f"checkpoint={checkpoint}", "engine=eager", f"source={server.address}", f"out={tmp_path}"]
    with subprocess.Popen(
        [sys.executable, "-m", "scnn", *command],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=limit_file_size if end == "full disk" else None,
    ) as process:
        try:
            wait_for(lambda: process.poll() or (end == "kill" and playable_frames(kept / "annotated.mp4") > 50), 60)
        finally:
            process.kill()
        last_words = process.stderr.read().splitlines()[-1]
    assert f"{kept}/annotated.mp4" in last_words and f"{kept}/boxes.csv" in last_words
    last_frame = int((kept / "boxes.csv").read_text().splitlines()[-2].partition(",")[0])
    assert playable_frames(kept / "annotated.mp4") > max(0, last_frame - 2 * 25)


@pytest.mark.parametrize("ledger", ["today's", "of release 0.2.0"])
def test_a_finished_recording_is_replaced_only_on_request(words, tmp_path, server, ledger):
    server.body = write_yuv(tmp_path / "a.ts", FRAMES).read_bytes()
    call(*words, f"source={server.address}", f"out={tmp_path}/cam")
    if ledger != "today's":
        entries = json.loads((path := tmp_path / "cam" / publishing.LEDGER).read_text()).items()
        path.write_text(json.dumps({name: {key: entry[key] for key in ("by", "digests")} for name, entry in entries}))
    later = [*words, f"source={tmp_path}/a.ts", f"out={tmp_path}/cam", "video=false", "max_frames=3"]
    assert "overwrite=true" in refusal(*later)
    assert len(rows(tmp_path / "cam")) == playable_frames(tmp_path / "cam/annotated.mp4") == 40
    call(*later, "overwrite=true")
    call(*later)
    assert len(rows(tmp_path / "cam")) == 3


def test_an_http_stream_ends_when_its_server_closes(tmp_path, server):
    server.body, server.missing = write_yuv(tmp_path / "a.ts", FRAMES).read_bytes(), None
    assert len(list(live.read_live(server.address))) == 40
    server.missing = 100_000
    with pytest.raises(UserError, match="the server closed the connection"):
        list(live.read_live(server.address))


def test_sound_without_video_is_given_up(tmp_path, server, monkeypatch):
    with av.open(str(tmp_path / "a.ts"), "w") as file:
        video, sound = file.add_stream("libx264", 25), file.add_stream("mp2", 48_000)
        video.height, video.width = FRAMES.shape[1:3]
        for pixels in FRAMES:
            file.mux(video.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        file.mux(video.encode())
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 2 * 48_000 * 12), np.int16), layout="stereo")
        silence.sample_rate, silence.pts = 48_000, 0
        file.mux(sound.encode(silence))
    server.body, server.endless = (tmp_path / "a.ts").read_bytes(), True
    server.repeated = server.body[-188 * 200 :]
    threading.Timer(5, vars(server).update, kwargs={"endless": False}).start()
    monkeypatch.setattr(live, "PATIENCE", 1.0)
    with pytest.raises(UserError, match="no video for 1 s"):
        list(live.read_live(server.address))


def test_a_udp_source_that_outruns_the_detector_says_so(tmp_path, monkeypatch):
    body, done = write_yuv(tmp_path / "a.ts", FRAMES).read_bytes(), threading.Event()
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def send():
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for number in range(200_000):
                start = number * 1316 % (len(body) - len(body) % 1316)
                sender.sendto(body[start : start + 1316], ("127.0.0.1", port))
                if number % 10 == 0 and done.wait(0.001):
                    return

    monkeypatch.setattr(live, "UDP_BUFFER_BYTES", 500_000, raising=False)
    threading.Thread(target=send).start()
    try:
        with pytest.raises(UserError, match="faster than the detector"):
            for number, _ in enumerate(live.read_live(f"udp://127.0.0.1:{port}")):
                done.wait(2 if number == 0 else 0)
    finally:
        done.set()


def test_rtsp_works_where_udp_does_not_arrive(tmp_path, monkeypatch):
    with av.open(str(write_yuv(tmp_path / "a.h264", FRAMES))) as file:
        pictures = [bytes(packet) for packet in file.demux(video=0) if packet.size]

    class Camera(StreamRequestHandler):
        """It agrees to either transport, and its packets arrive by TCP alone."""

        def handle(self):
            by_tcp = False
            while request := b"".join(iter(lambda: self.rfile.readline().strip(b"\r\n") + b"\n", b"\n")).decode():
                headers, body = f"CSeq: {re.search('CSeq: (.*)', request)[1]}\r\nSession: 1\r\n", ""
                if request.startswith("DESCRIBE"):
                    body = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
                if request.startswith("SETUP"):
                    headers += re.search("Transport: .*", request)[0] + "\r\n"
                    by_tcp = "interleaved" in request
                self.wfile.write(f"RTSP/1.0 200 OK\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode())
                if request.startswith("PLAY") and by_tcp:
                    return self.play()

        def play(self):
            units = [(at, unit) for at, data in enumerate(pictures) for unit in re.split(b"\0?\0\0\1", data)[1:]]
            for number, (at, unit) in enumerate(units):
                packet = struct.pack(">BBHII", 0x80, 96, number, 3600 * at, 1) + unit
                self.wfile.write(struct.pack(">cBH", b"$", 0, len(packet)) + packet)

    monkeypatch.setattr(live, "PATIENCE", 1.0)
    with TCPServer(("127.0.0.1", 0), Camera) as camera:
        threading.Thread(target=camera.handle_request, daemon=True).start()
        assert len(list(live.read_live(f"rtsp://127.0.0.1:{camera.server_address[1]}/live"))) == 40
