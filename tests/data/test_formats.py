"""Each tool's export, written here as that tool writes it, through `scnn inspect labels_out=`."""

import contextlib
import csv
import json
from pathlib import Path

import numpy as np
import pytest
from commands import QUICK, call, refusal
from footage import dac_xml, write_images, write_sequence, write_video
from hypothesis import given
from hypothesis import strategies as st

from scnn.data.dataset import index_of
from scnn.data.readers.files import read_json, read_xml
from scnn.errors import UserError

H, U = "hidden", "unlabelled"
A, B, C = (10, 5, 8, 4), (12, 6, 8, 4), (14, 7, 8, 4)


def video(name="data/flight.mp4", count=5):
    return write_video(Path(name), np.zeros((count, 20, 40, 3), np.uint8))


def images(folder, count=3, **options):
    write_images(Path(folder), count, size=(40, 20), **options)


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))


def rows(*words, root="data"):
    call("inspect", "data=videos", f"data.root={root}", "quick=true", "labels_out=table.csv", *words)
    return list(csv.DictReader(Path("table.csv").read_text().splitlines()))


def read(*words):
    return [
        tuple(float(row[key]) for key in "xywh") if row["state"] == "visible" else row["state"] for row in rows(*words)
    ]


def problem():
    return refusal("inspect", "data=videos", "data.root=data", "quick=true")


def cvat(body, start=0, stop=4, step="", size=(40, 20)):
    task = f"<start_frame>{start}</start_frame><stop_frame>{stop}</stop_frame><frame_filter>{step}</frame_filter>"
    task += "<original_size><width>{}</width><height>{}</height></original_size>".format(*size)
    return f"<annotations><meta><task>{task}</task><source>flight.mp4</source></meta>{body}</annotations>"


def box(frame, values, more='outside="0"'):
    x, y, w, h = values
    return f'<box frame="{frame}" label="bird" {more} xtl="{x}" ytl="{y}" xbr="{x + w}" ybr="{y + h}"/>'


def track(*boxes):
    return f'<track id="3" label="bird">{"".join(boxes)}</track>'


def studio(*keys, count=5):
    sequence = [
        {"frame": frame, "enabled": enabled, "x": 2.5 * x, "y": 5 * y, "width": 2.5 * w, "height": 5 * h, "rotation": 0}
        for frame, (x, y, w, h), enabled in keys
    ]
    value = {"framesCount": count, "labels": ["bird"], "sequence": sequence}
    done = {"result": [{"id": "r", "type": "videorectangle", "value": value}]}
    return [
        {"data": {"video": "/data/upload/2/0a1b2c3d-my_flight.mp4"}, "annotations": [done, {"was_cancelled": True}]}
    ]


def coco():
    listed = [{"id": 9 - at, "file_name": f"{at:04}.jpg", "width": 40, "height": 20} for at in (4, 2, 1)]
    found = [{"image_id": 8, "category_id": 7, "bbox": A}, {"image_id": 5, "category_id": 7, "bbox": B, "iscrowd": 1}]
    return {"images": listed, "annotations": found, "categories": [{"id": 7, "name": "=bird"}]}


def detrac():
    target = '<target id="4"><box left="10" top="5" width="8" height="4"/><attribute vehicle_type="bus"/></target>'
    region = '<ignored_region><box left="30" top="1" width="9" height="9"/></ignored_region>'
    return f'<sequence name="MVI_1">{region}<frame num="2"><target_list>{target}</target_list></frame></sequence>'


DEEPLABCUT = (
    "scorer,,,me,me\nbodyparts,,,nose,nose\ncoords,,,x,y\nlabeled-data,a,0001.jpg,10,5\nlabeled-data,a,0003.jpg,,\n"
)

pytestmark = pytest.mark.usefixtures("elsewhere")


def test_cvat_for_video():
    video()
    write("data/annotations.xml", cvat(track(box(0, A), box(2, C), box(3, C, 'outside="1"'))))
    assert read() == [A, B, C, H, H] and (rows()[0]["id"], rows()[0]["label"]) == ("3", "bird")
    write("data/annotations.xml", cvat(track(box(1, A), box(3, B)), start=1, step="step=2"))
    assert read() == [U, A, U, B, U]
    write("data/annotations.xml", cvat(track(box(3, [2 * value for value in A], 'rotation="90"')), size=(80, 40)))
    assert read() == [H, H, H, (12, 3, 4, 8), H]
    write("data/annotations.xml", cvat(track(box(0, A)), stop=9))
    assert "annotations.xml: its task goes up to frame 9" in problem()


def test_cvat_for_images():
    images("data/images")
    listed = f'<image id="0" name="0003.jpg" width="40" height="20">{box(0, A)}</image><image id="1" name="0001.jpg"/>'
    write("data/annotations.xml", cvat(listed))
    assert read() == [H, U, A]


def test_label_studio():
    video("data/videos/my flight.mp4")
    video("data/videos/other.mp4")
    write("data/project.json", studio((1, A, True), (3, C, False), (5, B, True)))
    assert read() == [A, B, C, H, B]
    write("data/project.json", studio((2, A, True)))
    assert read() == [H, A, A, A, A]
    write("data/project.json", studio((1, A, True), (5, C, False), count=10))  # its own config counted twice as fast
    assert read() == [A, B, C, H, H]
    (task,) = studio((1, A, False))
    write("data/project.json", [task["data"] | {"box": [task["annotations"][0]["result"][0]["value"]]}])
    assert read() == [A, H, H, H, H]
    write("data/project.json", [{"data": task["data"], "predictions": task["annotations"]}])
    assert "predictions are not labels" in problem()


def test_coco():
    for part in ("train", "val"):
        images(f"data/images/{part}", 4)
    write("data/annotations/instances_val.json", coco())
    assert read() == [A, H, U, U]
    assert (rows()[0]["sequence"], rows()[0]["label"]) == ("images/val", "'=bird")
    write(
        "data/annotations/more_val.json", coco() | {"images": [{"id": 8, "file_name": "0003.jpg"}], "annotations": []}
    )
    assert read() == [A, H, H, U]


def test_yolo():
    images("data/images/train", 4)
    images("data/depth/train", 4)
    write("data/data.yaml", "names: [cat, bird]")
    for number, text in ((1, "1 0.35 0.35 0.2 0.2\n"), (2, ""), (3, "1 0.3 0.3 0.5 0.3 0.5 0.5\n")):
        write(f"data/labels/train/{number:04}.txt", text)
    assert read() == [A, H, B, H] and (rows()[0]["label"], rows()[0]["sequence"]) == ("bird", "images/train")
    Path("data/labels/train/0002.txt").unlink()
    assert read() == [A, U, B, U]
    write("data/labels/train/0001.txt", "1 0.35 0.35 0.2 0.2 0.93")
    assert "0001.txt: not read, a detector's output" in problem()


def test_mot_and_picking_an_object():
    images("data/walk/img1")
    write("data/walk/det/det.txt", "1,-1,1,1,5,5,0.9,-1,-1,-1\n")
    write("data/walk/gt/gt.txt", "1,1,10,5,8,4,1,1,1\n1,2,12,6,8,4,1,3,1\n3,1,14,7,8,4,1,1,1\n3,5,1,1,8,4,0,8,1\n")
    assert read() == [A, B, H, C]
    assert read("data.id=1") == [A, H, C] and read("data.label=car") == [B, H, H]
    message = refusal("train", *QUICK, "task=box", "data=videos", "data.root=data")
    assert "data.label= one of car, pedestrian, or data.id= one of 1, 2" in message
    assert "no object has that" in refusal("inspect", "data=videos", "data.root=data", "data.label=boat")


def test_anti_uav():
    for name, shown in (("infrared", A), ("visible", B)):
        video(f"data/flight/{name}.mp4", 2)
        write(f"data/flight/{name}.json", {"exist": [1, 0], "gt_rect": [shown, []]})
    assert read() == [A, H, B, H]


def test_imagenet_vid():
    images("data/Data/VID/train/a", name="{:06}.JPEG", first=0)
    edges = "<bndbox><xmax>17</xmax><xmin>10</xmin><ymax>8</ymax><ymin>5</ymin></bndbox>"
    write(
        "data/Annotations/VID/train/a/000000.xml",
        f"<annotation><object><trackid>0</trackid>{edges}</object></annotation>",
    )
    write("data/Annotations/VID/train/a/000001.xml", "<annotation/>")
    assert read() == [A, H, U]


@pytest.mark.parametrize(
    "text", ["Frame,Ball,x,y\n0,1,0.25,0.25\n1,0,-1,-1\n", "Frame,Visibility,X,Y\n0,1,10,5\n1,0,0,0\n"]
)
def test_points(text):
    video("data/match/video/1_01.mp4", 2)
    write("data/match/csv/1_01_ball.csv", text)
    assert read() == [(10, 5, 0, 0), H]
    assert "labelled with points" in refusal("train", *QUICK, "task=box", "data=videos", "data.root=data")


@pytest.mark.parametrize(
    "frames,labels",
    [("sequences/a", "annotations/a.txt"), ("UAV-benchmark-S/a", "anno/a_gt.txt"), ("T0/frames/a", "T0/anno/a.txt")],
)
def test_labels_in_another_folder(frames, labels):
    images(f"data/{frames}", 2)
    write(f"data/{labels}", "10,5,8,4\n12,6,8,4\n")
    write("data/results/tracker/a.txt", "1,1,1,1\n2,2,2,2\n")
    assert read() == [A, B]


def test_lasot_got_10k_and_vot_as_published():
    images("data/a/img")
    write("data/a/groundtruth.txt", "10,5,8,4\n3,2,-1,6\n12,6,8,4\n")
    write("data/a/out_of_view.txt", "0,0,0")
    images("data/b", 1)
    write_images(Path("data/b"), 1, first=2, size=(80, 40))
    write("data/b/groundtruth.txt", "10,5,8,4\n60,10,16,8\n")
    write("data/b/absence.label", "0\n0\n")
    images("data/c/color", 4)
    write("data/c/groundtruth.txt", "m9,4,10,6,11,8,2,8,2,8,2,8\nm0,0,0,0,0\n0\nm10,5,8,4,1,3\n")
    assert read() == [A, H, B, A, (60, 10, 16, 8), A, H, U, (11, 5, 3, 1)]
    call("inspect", "data=videos", "data.root=data")
    got = index_of({"_target_": "scnn.data.sources.videos", "root": "data"}, Path("cache")).clips[1]
    assert got.frame_rate == 10 and got.targets()[1].tolist() == pytest.approx([0.85, 0.35, 0.2, 0.2])


def ignored_boxes():
    (clip,) = index_of({"_target_": "scnn.data.sources.videos", "root": "data"}, Path("cache")).clips
    return clip.labels.box[clip.labels.ignored].tolist()


def test_kitti_tracking():
    for camera in ("image_02", "image_03"):
        images(f"data/training/{camera}/0007", first=0)
    write("data/training/label_02/0007.txt", SEEDS["data.txt"])
    assert read() == [A, U, H] and rows()[0]["label"] == "Car" and ignored_boxes() == [[1, 1, 4, 4]]


def test_ua_detrac():
    images("data/frames/MVI_1")
    write("data/xml/MVI_1.xml", detrac())
    assert read() == [H, A, H] and rows()[1]["label"] == "bus" and ignored_boxes() == [[30, 1, 9, 9]]


def test_deeplabcut():
    images("data/labeled-data/a")
    write("data/labeled-data/a/CollectedData_me.csv", DEEPLABCUT)
    assert read() == [(10, 5, 0, 0), U, H]


def test_visdrones_classes_and_uavdts_ignored_regions():
    images("data/sequences/a")
    write("data/annotations/a.txt", "1,1,10,5,8,4,1,4,0,1\n2,1,12,6,8,4,1,9,0,0\n2,2,1,1,3,3,1,11,0,0\n")
    assert [row["label"] for row in rows()] == ["car", "bus", ""] and ignored_boxes() == [[1, 1, 3, 3]]
    Path("data/annotations/a.txt").unlink()
    write("data/GT/a_gt.txt", "1,1,10,5,8,4,1,1,-1\n")
    write("data/GT/a_gt_ignore.txt", "1,9,20,1,9,9,1,-1,-1\n")
    assert read() == [A, H, H] and ignored_boxes() == [[20, 1, 9, 9]]


def test_cvats_skeletons_and_groups_of_points():
    video()
    parts = '<points outside="0" points="10,5"/><points outside="0" points="18,9"/><points outside="1" points="0,0"/>'
    skeleton = track(f'<skeleton frame="0">{parts}</skeleton>', '<skeleton frame="1" outside="1"/>')
    write("data/annotations.xml", cvat(skeleton + track('<points frame="4" points="12,6;20,10;15,7"/>')))
    assert read() == [A, H, H, H, B]


def test_label_studio_goes_by_time_and_turns_by_the_shortest_arc():
    write_video(Path("data/my_flight.mp4"), np.zeros((5, 20, 40, 3), np.uint8), times=[0, 40, 160, 560, 600])
    (task,) = studio((1, A, True), (5, (18, 9, 8, 4), False), count=16)
    value = task["annotations"][0]["result"][0]["value"]
    value["duration"] = 0.64
    write("data/project.json", [task])
    assert read() == [A, B, (18, 9, 8, 4), H, H]
    value["sequence"][0]["rotation"], value["sequence"][1]["rotation"] = 350, 30
    write("data/project.json", [task])
    assert read()[1] == pytest.approx(B)


def test_rows_follow_the_names_of_the_images_that_are_left():
    images("data/walk/img1", 5)
    Path("data/walk/img1/0002.jpg").unlink()
    write("data/walk/gt/gt.txt", "1,1,10,5,8,4,1,1,1\n2,1,1,1,8,4,1,1,1\n3,1,12,6,8,4,1,1,1\n4,1,14,7,8,4,1,1,1\n")
    assert read() == [A, B, C, H]
    write("data/walk/gt/gt.txt", "frame,x,y,w,h\n0,10,5,8,4\n1,1,1,8,4\n2,12,6,8,4\n")
    assert read() == [A, B, U, U]


def test_mot_rows_at_a_lower_rate():
    video("data/walk/walk.mp4", 12)
    write("data/walk/gt/gt.txt", "".join(f"{frame},1,10,5,8,4,1,1,1\n" for frame in (1, 2, 3, 4, 6)))
    assert "data.label_every=2" in problem() and read("data.label_every=1")[5:7] == [A, H]
    assert read("data.label_every=2") == [A, U] * 4 + [H, U, A, U]
    write("data/walk/seqinfo.ini", "frameRate=12.5\nseqLength=6\n")
    assert read() == [A, U] * 4 + [H, U, A, U]
    write("data/walk/seqinfo.ini", "frameRate=25\nseqLength=6\n")
    assert "seqinfo.ini has 6 frames" in problem()


def test_a_table_that_can_be_read_in_two_ways_is_refused():
    video(count=6)
    write("data/flight.csv", "frame,x,y,w,h,out_of_view\n" + "".join(f"{n},10,5,8,4,{n // 5}\n" for n in range(1, 6)))
    assert "data.first_frame" in problem() and read("data.first_frame=0") == [U, A, A, A, A, H]
    write("data/flight.csv", "".join(f"{2 * n},{n},{2 * n + 8},{n + 4}\n" for n in range(6)))
    assert "data.format=xyxy" in problem()
    assert (read("data.format=xyxy")[5], read("data.format=xywh")[5]) == (A, (10, 5, 18, 9))


@pytest.mark.parametrize(
    "row,settings",
    [
        ("0 0.35 0.35 0.2 0.2 0.3 0.3 0.4 0.4\n", "kpt_shape: [2, 2]\nnames: [fox]"),
        ("0 0.35 0.35 0.2 0.2 0.3 0.3 0.4 0.4\n", "unrelated: true"),
        ("0 0.35 0.35 0.2 0.2 0.3 0.3 2 0.4 0.4 1\n", "unrelated: true"),
        ("0 0.35 0.35 0.2 0.2\n" * 2, "names: [fox]"),
    ],
)
def test_yolos_keypoints_and_repeated_rows(row, settings):
    images("data/images", 1)
    write("data/labels/0001.txt", row)
    write("data/fox.yaml", settings)
    assert read() == [A]


def test_a_yolo_class_without_a_name_is_refused():
    images("data/images", 1)
    write("data/labels/0001.txt", "2 0.35 0.35 0.2 0.2\n")
    write("data/data.yaml", "names: [car, person]")
    assert "class 2 has no name" in problem()
    write("data/data.yaml", "names: {1: car, 2: person}")
    assert rows()[0]["label"] == "person"


def test_a_format_can_be_chosen_and_an_unread_file_is_named():
    images("data/images", 1)
    write("data/boxes.mat", "?")
    assert "boxes.mat: not read" in problem()
    write("data/images/0001.txt", "0 0.35 0.35 0.2 0.2")
    write("data/images/0001.xml", dac_xml((12, 6, 19, 9)))
    assert (read("data.format=yolo"), read("data.format=voc")) == ([A], [B])
    assert "data.format must be" in refusal("inspect", "data=videos", "data.root=data", "data.format=word")


def test_a_sequence_to_skip_is_never_read():
    for name in "abcd":
        write_sequence(Path("data", name), 2)
    write("data/d/groundtruth_rect.txt", "broken")
    write("split.csv", "a,train\nb,val\nc,test\nd,skip\n")
    assert {row["sequence"] for row in rows("data.split=split.csv")} == set("abc")


def test_the_table_reads_back_as_it_was_written():
    video()
    write("data/flight.csv", "frame,x,y,w,h\n0,10,5,8,4\n2,,,,\n")
    assert read() == [A, U, H, U, U]
    Path("table.csv").replace("data/flight.csv")
    assert read() == [A, U, H, U, U]


@pytest.mark.parametrize(
    "reader,text,reason",
    [
        (read_json, "[" * 100_000, "nested deeper"),
        (read_xml, "<a>" * 100_000, "nested deeper"),
        (read_xml, '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "entities"),
        (read_json, '{"images": [', "broken JSON"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_documents_past_the_limits(reader, text, reason):
    write("document", text)
    with pytest.raises(UserError, match=reason):
        reader(Path("document"))


SEEDS = {
    "annotations.xml": cvat(track(box(0, A), box(2, C))),
    "project.json": json.dumps(studio((1, A, True), (3, C, False))),
    "coco.json": json.dumps(coco()),
    "IR_label.json": json.dumps({"exist": [1] * 5, "gt_rect": [A] * 5}),
    "gt/gt.txt": "1,1,10,5,8,4,1,1,1\n2,1,12,6,8,4,1,3,1\n",
    "data.txt": "0 4 Car 0 0 -1.5 10 5 18 9 1 1 3 2 1 20 -1\n1 -1 DontCare 0 0 -1 1 1 5 5 1 1 3 2 1 20 -1\n",
    "data_gt.txt": "1,1,10,5,8,4,1,4,0,1\n2,1,12,6,8,4,0,0,0,0\n",
    "detrac.xml": detrac(),
    "CollectedData_me.csv": DEEPLABCUT,
    "0002.txt": "0 0.35 0.35 0.2 0.2 0.3 0.3 2 0.4 0.4 1\n",
    "0001.txt": "1 0.35 0.35 0.2 0.2\n",
    "0001.xml": dac_xml((1, 5, 9, 8)),
    "groundtruth.txt": "m9,4,10,6,11,8,2,8\n0\n1,2,3,4\n1,2,4,2,4,6,1,6\nnan\n",
}
JUNK = ["", "-", "9e99", "99999999999", "nan", '"', "null", "[]", "{}", ",", "\n", "0", "x", "é"]


@pytest.mark.parametrize("name", SEEDS)
def test_any_damage_is_read_or_refused(name):
    images("data", 5)

    @given(
        st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3), st.sampled_from(JUNK)), min_size=1, max_size=3),
        st.randoms(),
    )
    def damaged(edits, random):
        text = SEEDS[name]
        for _, length, junk in edits:
            at = random.choice([at for at, character in enumerate(text) if character.isdigit()] or [0])
            text = text[:at] + junk + text[at + length :]
        write(f"data/{name}", text)
        with contextlib.suppress(UserError):
            for clip in index_of({"_target_": "scnn.data.sources.videos", "root": "data"}, Path("cache")).clips:
                assert (
                    len(clip.labelled) == 5
                    and np.isfinite(clip.labels.box).all()
                    and (clip.labels.box[:, 2:] >= 0).all()
                )

    damaged()


def test_the_reported_cases(real_data):
    settling = {"first-frame-has-no-row": ["data.first_frame=0"], "corners-without-a-header": ["data.format=xyxy"]}
    for case in sorted(path.parent for path in real_data.glob("*cases/*/right.csv")):
        if case.name == "yolo-classes-from-one":
            assert "class 2 has no name" in refusal("inspect", "data=videos", f"data.root={case}/root", "quick=true")
            continue
        found = rows(*settling.get(case.name, []), root=case / "root")
        right = list(csv.DictReader((case / "right.csv").read_text().splitlines()))
        assert [row["state"] for row in found] == [row["state"] for row in right], case
        assert all(wanted.get("label", "") in ("", row["label"]) for row, wanted in zip(found, right, strict=True)), (
            case
        )
        boxes = [[[float(row[key] or 0) for key in "xywh"] for row in table] for table in (found, right)]
        np.testing.assert_allclose(*boxes, atol=0.02, err_msg=str(case))


def test_the_real_rallies_and_people(real_data):
    shuttle = rows(root=real_data / "shuttle")
    assert (len({row["sequence"] for row in shuttle}), len(shuttle)) == (39, 8911)
    assert sum(row["state"] == H for row in shuttle) == 1262
    campus = rows(root=real_data / "layouts/mot")
    assert (len({row["frame"] for row in campus}), len(campus)) == (71, 359)


def scored_coco(score):
    listed = [{"id": 1, "file_name": "0001.jpg"}]
    return {"images": listed, "annotations": [{"image_id": 1, "bbox": A, "score": score}]}


@pytest.mark.parametrize(
    "name,content",
    [
        ("clip.txt", lambda score: f"1,1,10,5,8,4,{score},-1,-1,-1\n"),
        ("clip/gt/gt.txt", lambda score: f"1,1,10,5,8,4,{score},-1,-1,-1\n2,1,10,5,8,4,1,-1,-1,-1\n"),
        ("clip.csv", lambda score: f"frame,x,y,w,h,Score\n0,10,5,8,4,{score}\n"),
        ("clip/boxes.csv", lambda score: f"frame,id,x,y,w,h,conf\n0,1,10,5,8,4,{score}\n"),
        ("clip/0001.txt", lambda score: f"0 0.35 0.35 0.2 0.2 {score}\n"),
        ("found.json", scored_coco),
    ],
)
def test_rows_with_confidences_are_labels_only_on_request(name, content):
    images("data/clip")
    write(f"data/{name}", content(1))
    assert read()[0] == A
    write(f"data/{name}", content(0.87))
    assert read("data.predictions=true")[0] == A
    assert "data.predictions=true" in problem()
    write("data/annotations/clip.txt", "12,6,8,4\n" * 3)
    assert read() == read("data.predictions=true") == [B] * 3
