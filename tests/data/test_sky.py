"""`data=sky`: its download, from a server of the test's own, and its MATLAB labels."""

import csv
import hashlib
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from commands import jobs

from scnn.data import sources
from scnn.data.dataset import Dataset, describe
from scnn.data.readers import sky
from scnn.errors import UserError

NAMES = ["V_BIRD_001", "V_DRONE_001", "V_DRONE_002"]


def list_clips(path, folder, names):
    rows = ["clip,split,video_sha256,labels_sha256"]
    for name, split in zip(names, ("train", "val", "test"), strict=True):
        files = (folder / f"{name}{suffix}" for suffix in (sky.VIDEO_SUFFIX, sky.LABELS_SUFFIX))
        rows.append(",".join([name, split, *(hashlib.sha256(file.read_bytes()).hexdigest() for file in files)]))
    path.write_text("\n".join(rows))
    return path


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder of three made-up clips on a loopback server, and the names that were asked of it."""
    folder, asked = tmp_path / "server" / sky.FOLDER, []
    folder.mkdir(parents=True)
    for file in (name + suffix for name in NAMES for suffix in (sky.VIDEO_SUFFIX, sky.LABELS_SUFFIX)):
        (folder / file).write_text(file * 100)

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path.rpartition("/")[2])

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "server")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(sky, "ADDRESS", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(sky, "CLIP_LIST", list_clips(tmp_path / "clips.csv", folder, NAMES))
        yield folder, asked
        server.shutdown()


@pytest.mark.parametrize("damage,reason", [("missing", "404"), ("changed", "SHA256")])
def test_a_broken_download_keeps_what_is_right_and_goes_on(served, tmp_path, damage, reason):
    folder, asked = served
    last = folder / f"{NAMES[-1]}{sky.LABELS_SUFFIX}"
    right = last.read_bytes()
    last.unlink() if damage == "missing" else last.write_bytes(right[:-1])
    with pytest.raises(UserError, match=f"cannot download .*{last.name}.*{reason}"):
        sources.sky(tmp_path / "cache")
    assert len(list((tmp_path / "cache/sky" / sky.FOLDER).iterdir())) == 5

    last.write_bytes(right)
    asked.clear()
    for _ in range(2):
        entries = sources.sky(tmp_path / "cache").entries
    assert asked == [last.name]
    assert [(entry.category, entry.split) for entry in entries] == [("bird", 0), ("drone", 1), ("drone", 2)]
    assert all(entry.source.read_bytes() == (folder / entry.source.name).read_bytes() for entry in entries)


def test_an_incomplete_copy_is_named_and_left_alone(served, tmp_path):
    folder, asked = served
    (folder / "V_DRONE_001.mp4").unlink()
    with pytest.raises(UserError, match=r"lacks 1 files, first Data/Video_V/V_DRONE_001\.mp4"):
        sources.sky(tmp_path / "cache", str(tmp_path / "server"))
    assert not asked
    with pytest.raises(UserError, match="not a MATLAB groundTruth file"):
        sky.read_boxes(folder / "V_BIRD_001_LABELS.mat")


def test_a_gpu_gets_the_full_width():
    on_cpu, on_gpu = (jobs("data=sky", f"trainer.accelerator={device}")[0].config for device in ("cpu", "gpu"))
    assert (on_cpu.backbone["channel_factor"], on_gpu.backbone["channel_factor"]) == (0.25, 1)


def test_the_list_has_the_checksums_of_the_published_files(real_data):
    checksums = sky._missing_files(real_data / "nowhere")
    assert len(checksums) == 412
    for name, checksum in checksums.items():
        assert hashlib.sha256((real_data / "sky" / name).read_bytes()).hexdigest() == checksum


def test_the_real_labels_and_the_split(real_data, tmp_path, monkeypatch):
    with (real_data / "sky_clips.csv").open() as file:
        listed = list(csv.DictReader(file))
    assert [(row["clip"], row["part"]) for row in listed] == [
        (row["clip"], row["split"]) for row in sky._listed_clips()
    ]
    chosen = [listed[0], listed[100], listed[-1]]
    (folder := tmp_path / sky.FOLDER).mkdir(parents=True)
    for path in (path for row in chosen for path in (real_data / "sky" / sky.FOLDER).glob(f"{row['clip']}*")):
        shutil.copy(path, folder)
    monkeypatch.setattr(sky, "CLIP_LIST", list_clips(tmp_path / "clips.csv", folder, [row["clip"] for row in chosen]))
    dataset = Dataset(jobs("data=sky", f"data.root={tmp_path}")[0].data, tmp_path / "cache")
    assert [[segment.clip for segment in part] for part in dataset.split.values()] == [[0], [1], [2]]
    assert describe(dataset.description)["split"] == "held-out clips"
    for clip, row in zip(dataset.clips, chosen, strict=True):
        as_stored = np.array([float(row[f"first_{key}"]) for key in "xywh"])
        assert len(clip) == int(row["frames"]) and clip.boxes[0] == pytest.approx(as_stored - (1, 1, 0, 0), abs=0.01)
