"""Frames from a camera or a network stream."""

import errno
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import av

from scnn.errors import UserError, without_secrets
from scnn.video.decoding import Stamped, frames_in
from scnn.video.frames import Frame

PROTOCOLS = ("http", "https", "rtsp", "rtsps", "rtmp", "rtmps", "tcp", "udp", "rtp")
PROTOCOL = re.compile(r"\s*([a-z][a-z\d+]*)://", re.IGNORECASE)
PATIENCE = 10.0  # seconds without video
UDP_BUFFER_BYTES = 64_000_000
UDP_BUFFER_UNIT = 188  # bytes


def is_live(source: str) -> bool:
    """Tell whether a source is a stream's address or a camera's device."""
    return bool(PROTOCOL.match(source)) or Path(source).is_char_device()


def read_live(source: str) -> Iterator[Frame]:
    """Yield a camera's or a stream's frames until it ends."""
    if not (match := PROTOCOL.match(source)):
        return frames_in(source, partial(av.open, source, format="v4l2"), partial(_decode, "v4l2"))
    protocol = match[1].lower()
    address = f"{protocol}://{source[match.end() :].rstrip()}"
    if protocol not in PROTOCOLS:
        raise UserError(f"{address}: a stream's address starts with one of {', '.join(PROTOCOLS)}")
    return frames_in(without_secrets(address), partial(_connected, address, protocol), partial(_decode, protocol))


@contextmanager
def _connected(address: str, protocol: str) -> Iterator[Any]:
    options = {
        # Without `file`, a playlist on a server cannot name this machine's files.
        "protocol_whitelist": ",".join([*PROTOCOLS, "tls", "crypto"]),
        "tls_verify": "1",
        "rtsp_flags": "prefer_tcp",  # RTSP's UDP packets do not pass Docker's network or NAT
    }
    if protocol == "udp":
        options["fifo_size"] = str(UDP_BUFFER_BYTES // UDP_BUFFER_UNIT)
    if certificates := ssl.get_default_verify_paths().cafile:
        options["ca_file"] = certificates
    try:
        with av.open(address, options=options, timeout=PATIENCE, metadata_errors="replace") as container:
            yield container
    except av.ExitError as error:
        raise EOFError(f"no answer for {PATIENCE:.0f} s") from error


def _decode(protocol: str, container: Any, stream: Any) -> Stamped:
    """A stream is joined between key frames and loses packets, so what cannot be decoded is passed over."""
    for packet in _video_packets(protocol, container, stream):
        with suppress(av.InvalidDataError):
            yield from ((frame.time, frame) for frame in stream.decode(packet) if not frame.is_corrupt)


def _video_packets(protocol: str, container: Any, stream: Any) -> Iterator[Any]:
    """Yield the video's packets, and at its end None, which makes the decoder give up the frames that it holds."""
    last_video = monotonic()
    try:
        for packet in container.demux():  # the sound's too, or FFmpeg would wait among them for ever
            if packet.stream_index == stream.index and packet.size:
                yield packet
                last_video = monotonic()
            elif monotonic() - last_video > PATIENCE:
                raise EOFError(f"no video for {PATIENCE:.0f} s, though the stream goes on")
    except av.FFmpegError as error:
        if error.errno != errno.EIO or protocol not in ("udp", "http", "https"):
            raise
        if protocol == "udp":
            raise EOFError(
                "it comes faster than the detector runs, and the buffer is full; raise detect_every"
            ) from None
        if container.size:  # FFmpeg reports the same error where a stream of no stated length simply ends
            raise EOFError("the server closed the connection before the length that it had stated") from None
    yield None
