"""Frames from a camera or a network stream."""

import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import av

from scnn.data.footage import Frame
from scnn.data.video import Stamped, frames_in
from scnn.errors import UserError

SCHEMES = ("http", "https", "rtsp", "rtsps", "rtmp", "rtmps", "tcp", "udp", "rtp")
PATIENCE = 10.0  # seconds without an answer
ADDRESS = re.compile(r"([a-z][a-z\d+]*)://(?:[^/?#]*@)?([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)


def is_live(source: str) -> bool:
    return bool(ADDRESS.match(source)) or Path(source).is_char_device()


def public_name(source: str) -> str:
    """For messages. Passwords and keys stand before the host, in the path and in the query.

    >>> public_name("rtsp://admin:p@ss@camera:554/live?key=secret"), public_name("rtsp://admin:pass/word@camera")
    ('rtsp://camera:554', 'rtsp://...')
    """
    if not (found := ADDRESS.match(source)):
        return source
    return f"{found[1]}://{'...' if '@' in found[3] else found[2]}"


def read_live(source: str) -> Iterator[Frame]:
    if not (found := ADDRESS.match(source)):
        return frames_in(source, partial(av.open, source, format="v4l2"), _decode)
    if found[1].lower() not in SCHEMES:
        raise UserError(f"{public_name(source)}: a stream's address starts with one of {', '.join(SCHEMES)}")
    # Without `file`, a playlist on a server cannot name this machine's files.
    options = {"protocol_whitelist": ",".join([*SCHEMES, "tls", "crypto"]), "tls_verify": "1"}
    options |= {"ca_file": trusted} if (trusted := ssl.get_default_verify_paths().cafile) else {}
    return frames_in(public_name(source), partial(_connected, source, options), _decode)


@contextmanager
def _connected(address: str, options: dict[str, str]) -> Iterator[Any]:
    try:
        with av.open(address, options=options, timeout=PATIENCE, metadata_errors="replace") as container:
            yield container
    except av.ExitError as error:
        raise EOFError(f"no answer for {PATIENCE:.0f} s") from error


def _decode(container: Any, stream: Any) -> Stamped:
    """A stream is joined between key frames and loses packets, so what cannot be decoded is passed over."""
    for packet in container.demux(stream):
        with suppress(av.InvalidDataError):
            yield from ((frame.time, frame) for frame in packet.decode() if not frame.is_corrupt)
