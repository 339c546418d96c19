import ast
import gc
import sys
import time
from collections import Counter

import numpy as np
import pytest
from footage import dac_xml, write_images, write_sequence, write_video
from PIL import Image

from scnn.data import demo
from scnn.data.dataset import index_of
from scnn.data.index import check_images
from scnn.data.splits import split
from scnn.errors import UserError
from scnn.video.decoding import read_video
from scnn.video.frames import read_image

FRAMES = demo.render("car", 0, 30)[0][:, :61, :95]


@pytest.fixture
def index(tmp_path, cache):
    return lambda layout="videos", root=tmp_path: index_of(
        {"_target_": f"scnn.data.sources.{layout}", "root": str(root)}, cache
    )


def lengths(found):
    assert found.problems == []
    return {clip.entry.name: len(clip) for clip in found.clips}


def test_threads_read_a_stored_index_whenever_they_are_interrupted(tmp_path, index):
    def let_another_thread_run(*_):
        if sys._getframe(1).f_code is ast.parse.__code__:
            time.sleep(0.001)

    for length in range(3, 7):
        write_sequence(tmp_path / f"clip{length}", length)
    first, thresholds = lengths(index()), gc.get_threshold()
    gc.callbacks.append(let_another_thread_run)
    gc.set_threshold(1, 10**6)
    try:
        assert lengths(index()) == first
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(let_another_thread_run)


def test_the_real_drone_clips(real_data, index):
    found = index("videos", real_data / "uav")
    assert (len(found.clips), sum(lengths(found).values())) == (40, 12_012)
    assert sum(np.isnan(clip.boxes[:, 0]).sum() for clip in found.clips) == 173
    assert Counter(round(clip.frame_rate) for clip in found.clips) == {10: 29, 30: 11}


def test_the_real_layouts(real_data, index):
    for root in ("dac", "dac/data_training"):
        dac = index("dac", real_data / "layouts" / root)
        assert lengths(dac) == {"boat1": 40, "building2": 40, "riding17": 20}
        assert [clip.entry.category for clip in dac.clips] == ["boat", "building", "riding"]
    for segments in split(dac.clips, "time").values():
        for clip, start, stop in segments:
            assert max(np.diff(dac.clips[clip].entry.numbers[start:stop]), default=1) <= 2
    otb, vot = index("videos", real_data / "layouts/otb"), index("videos", real_data / "layouts/vot")
    assert lengths(otb) == {"Crossing": 120}
    assert otb.clips[0].boxes[0].tolist() == [205, 151, 17, 50]
    assert lengths(vot) == {"bag": 20}
    corners = np.loadtxt(real_data / "layouts/vot/bag/groundtruth.txt", delimiter=",").reshape(-1, 4, 2)
    np.testing.assert_allclose(vot.clips[0].boxes, np.c_[corners.min(1), np.ptp(corners, 1)])


def test_tracking_sets(tmp_path, index):
    write_sequence(tmp_path / "Football1", 81)
    (tmp_path / "Football1/groundtruth_rect.txt").write_text("2,3,8,9\n" * 74)
    write_sequence(tmp_path / "Jogging", 3, "groundtruth_rect.1.txt")
    write_sequence(tmp_path / "Jogging", 3, "groundtruth_rect.2.txt")
    write_sequence(tmp_path / "vot", 4, "groundtruth.txt", "color")
    (write_sequence(tmp_path / "got", 3, "groundtruth.txt", ".") / "absence.label").write_text("0\n1\n0\n")
    (write_sequence(tmp_path / "bird/bird-1", 3, "groundtruth.txt") / "out_of_view.txt").write_text("0,0,1")
    found = index()
    assert lengths(found) == {"bird/bird-1": 3, "Football1": 74, "got": 3, "Jogging.1": 3, "Jogging.2": 3, "vot": 4}
    hidden = {clip.entry.name: np.flatnonzero(np.isnan(clip.boxes[:, 0])).tolist() for clip in found.clips}
    assert (hidden["got"], hidden["bird/bird-1"], found.clips[0].entry.category) == ([1], [2], "bird")


def test_uav123_ranges(tmp_path, index):
    write_images(tmp_path / "data_seq/UAV123/car16", 10, "{:06}.jpg")
    (tmp_path / "anno/UAV123/att").mkdir(parents=True)
    (tmp_path / "anno/UAV123/att/car16_1.txt").write_text("1,0,0,1,0,0,0,0,0,1,1,0")
    entry = "struct('name','car16_{}','path','.\\data_seq\\UAV123\\car16\\','startFrame',{},'endFrame',{},'nz',6),...\n"
    (tmp_path / "configSeqs.m").write_text("seqUAV123={" + entry.format(1, 1, 4) + entry.format(2, 4, 10) + "};")
    for part, count in ((1, 4), (2, 7)):
        (tmp_path / f"anno/UAV123/car16_{part}.txt").write_text("2,3,8,9\n" * count)
    found = index("uav123")
    assert lengths(found) == {"car16_1": 4, "car16_2": 7}
    assert (found.clips[1].entry.images[0], found.clips[1].start, found.clips[1].entry.category) == (
        "000004.jpg",
        3,
        "car",
    )
    (tmp_path / "configSeqs.m").unlink()
    assert "configSeqs.m" in index("uav123").problems[0]


def test_ordinary_untidiness(tmp_path, index):
    folder = write_sequence(tmp_path / "café du port", 11, name="{}.PNG")
    for name in (".DS_Store", "img/._1.PNG", "img/Thumbs.db", "._groundtruth_rect.txt"):
        (folder / name).write_bytes(b"\0\1")
    write_video(tmp_path / "clip.mp4", FRAMES[:2]).rename(tmp_path / "Été 1.MP4")
    (tmp_path / "Été 1.TXT").write_text("-5,-5,20,20\n90,50,20,20\n")
    write_video(tmp_path / "unlabelled.mp4", FRAMES[:2])
    found = index()
    assert lengths(found) == {"Été 1": 2, "café du port": 11}
    assert [frame.pixels[0, 0, 0] for frame in found.clips[1].entry.frames()] == list(range(1, 12))
    assert found.clips[0].size == (95, 61) and found.clips[0].boxes[0].tolist() == [-5, -5, 20, 20]
    assert "unlabelled.mp4: left out" in found.notes[0]


def test_grey_and_exif_rotated_images(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(FRAMES[0, ..., 0])).save(tmp_path / "turned.png", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "turned.png"), FRAMES[0, ..., :1].repeat(3, 2))


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_rotation_tag_is_applied(tmp_path, turns):
    path = write_video(tmp_path / "phone.mp4", np.rot90(FRAMES[:2], -turns, (1, 2)), rotation=90 * turns)
    np.testing.assert_array_equal([frame.pixels for frame in read_video(path)], FRAMES[:2])


@pytest.mark.parametrize("name,options", [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_a_truncated_video_is_refused(tmp_path, name, options):
    path = write_video(tmp_path / name, FRAMES, options=options)
    assert len(list(read_video(path))) == 30
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match=f"{name}.*(breaks off at frame|cut short)"):
        list(read_video(path))


def test_every_problem_is_found_in_one_pass(tmp_path, index, cache):
    (write_sequence(tmp_path / "short", 5) / "groundtruth_rect.txt").write_text("2,3,8,9\n" * 4)
    (write_sequence(tmp_path / "corrupt", 5) / "img/0003.jpg").write_bytes(b"not a picture")
    write_sequence(tmp_path / "huge", 1, size=(8200, 8))
    found = index()
    problems = "\n".join(found.problems + check_images(found, cache))
    for message in ("4 labels for the 5 frames", "0003.jpg: not a readable image", "over the limit of 8192"):
        assert message in problems


def test_dac_annotations(tmp_path, index):
    write_images(tmp_path / "car1", 2)
    for number, text in enumerate([dac_xml((2, 3, 9, 11)), dac_xml()], 1):
        (tmp_path / f"car1/{number:04}.xml").write_text(text)
    np.testing.assert_array_equal(index("dac").clips[0].boxes, [[2, 3, 8, 9], [np.nan] * 4])
    (tmp_path / "car1/0001.xml").write_text("<annotation><object>")
    (tmp_path / "car1/0002.xml").write_text(dac_xml((1, 1, 5, 5), (6, 6, 9, 9)))
    assert "0001.xml: broken XML" in index("dac").problems[0]
    (tmp_path / "car1/0001.xml").write_text(dac_xml())
    assert "several objects" in index("dac").obstacles(["box"])[0]


def test_an_empty_root(index):
    assert "no labelled sequences" in index().problems[0]
