import contextlib

import numpy as np
import pytest
from footage import read_boxes
from hypothesis import assume, given
from hypothesis import strategies as st

from scnn.data.clip import Problems
from scnn.data.labels import Shape
from scnn.data.readers.files import LARGEST_LABEL_FILE, read_text
from scnn.data.readers.text_formats import read_rows
from scnn.data.readers.voc import read_annotations
from scnn.errors import UserError

position, extent = st.integers(-400, 4000).map(lambda n: n / 4), st.integers(1, 4000).map(lambda n: n / 4)
rows = st.lists(st.none() | st.tuples(position, position, extent, extent), min_size=1, max_size=8)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("labels") / "boxes.txt"

    def from_text(text, frames=1, **shape):
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_rows(path, Shape(frames, 2000, 1000, **shape)).single()[0]

    return from_text


@given(
    rows=rows,
    separator=st.sampled_from([",", ", ", "\t", " ", "  ", ";"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    mark=st.sampled_from(["", "\ufeff"]),
    header=st.booleans(),
    hidden=st.sampled_from(["NaN", "nan", "0"]),
    blank_lines=st.integers(0, 3),
)
def test_every_way_of_saving_gives_the_same_boxes(read, rows, separator, newline, mark, header, hidden, blank_lines):
    assume(not any(rows) or max(max(row) for row in rows if row) > 1)  # else they look like fractions
    lines = [["x", "y", "Width", "Height"]] * header + [map(str, row or [hidden] * 4) for row in rows]
    found = read(mark + newline.join(map(separator.join, lines)) + newline * blank_lines, len(rows))
    np.testing.assert_array_equal(found, [row or [np.nan] * 4 for row in rows])


@given(text=st.text('0123456789,;.-e \t\n"xywhNa\0', max_size=60) | st.binary(max_size=40))
def test_any_file_is_read_or_refused(read, text):
    with contextlib.suppress(UserError):
        found = read(text)
        assert found.shape[1] == 4 and not (found[:, 2:] < 0).any()


@pytest.mark.parametrize(
    "text",
    [
        "frame,time,x,y,w,h,confidence\n0,0.0,1.5,2,3,4,0.9\n",
        '"frame";"x";"y";"w";"h"\r\n1;1,5;2;3;4\r\n;;;;\r\n',
        "Flight 7\nxmin,ymin,xmax,ymax\n1.5,2,4.5,6\n",
        "1,1.5,2,3,4,0\n",
        "Flight 7, camera 2\n\n1.5,2,3,4\n",
        "sep=;\nx;y;w;h\n1,5;2;3;4\n",
        "x\ty\tw\th\r\n1.5\t2\t3\t4\r\n".encode("utf-16"),
        "Vidéo d'été\nx,y,w,h\n1.5,2,3,4\n".encode("cp1252"),
        "frame,width,height,class,xmin,ymin,xmax,ymax\n0,2000,1000,bird,1.5,2,4.5,6\n",
        "cx,cy,w,h\n3,4,3,4\n",
        "x0,y0,x1,y1\n1.5,2,4.5,6\n",
        "id,track_id,bbox_x,bbox_y,bbox_w,bbox_h,visible\n1,1,1.5,2,3,4,yes\n",
        "xmin,ymin,xmax,ymax,width,height\n1.5,2,4.5,6,3,4\n",
        "frame,x1,y1,x2,y2,x3,y3,x4,y4\n0,1.5,2,4.5,2,4.5,6,1.5,6\n",
        "1,1.5,2,3,4,0.0\n",
        "1.5,2,4.5,2,4.5,6,1.5,6\n",
    ],
)
def test_headers_spreadsheets_tlp_and_polygons(read, text):
    assert read(text).tolist() == [[1.5, 2, 3, 4]]


@pytest.mark.parametrize(
    "text,message",
    [
        ("1,2,3,4\n1,2,3\n", "line 2.*3 fields"),
        ("1,2,3,4\n1,2,three,4\n", "line 2.*not a number"),
        ("1,2,-3,4\n", "line 1.*negative size"),
        ("1,2,NaN,4\n", "line 1.*missing"),
        ("10,20,30,40,200,210,30,40\n", "line 1.*several objects"),
        ("frame,x,y,w,h\n0,1,2,3,4\n2,1,2,3,4\n", "labels frame 2.*has 1 frames"),
        ("frame,x,y,w,h\n5,1,2,3,4\n", "data.first_frame"),
        ("1.200;1.021;31;41\n", "line 1: 1.200 may be a decimal or a thousand"),
        ("frame,x,y,w,h\n#REF!,1,2,3,4\n1,1,2,3,4\n", "line 2.*not a number"),
        ("a,b,c,d\n1,2,3,4\n", "line 1.*neither a box nor a header"),
        ("tlx tly brx bry\n1 2 3 4\n", "line 1.*neither a box nor a header"),
        ("1,100,50,20,30,0.93\n", "line 1.*must be 0 or 1"),
        ("x,y,dw,dh\n1,2,3,4\n", "cannot tell what the column dw holds"),
        (b"1,2\0,3,4\n", "not text"),
    ],
)
def test_bad_rows_are_named(read, text, message):
    with pytest.raises(UserError, match=rf"boxes\.txt.*{message}"):
        read(text)


@pytest.mark.parametrize("hidden", ["-1,-1,-1,-1", "0,0,-1,-1", ",,,", "\t\t\t", "#N/A,#N/A,#N/A,#N/A"])
def test_a_hidden_target_keeps_its_place(read, hidden):
    assert np.isnan(read(f"1,2,3,4\n{hidden}\n5,6,7,8\n", 3)[:, 0]).tolist() == [False, True, False]
    assert np.isnan(read(f"{hidden}\n5,6,7,8\n", 2)[:, 0]).tolist() == [True, False]


def test_rows_keyed_by_name_or_number_may_come_in_any_order(read):
    named = read("filename,x,y,w,h\nf10.png,9,9,9,9\nC:\\f\\f2.png,2,2,2,2\n", 2, images=("f2.png", "f10.png"))
    numbered = read("frame,x,y,w,h\n3,9,9,9,9\n2,2,2,2,2\n", 9, first_frame=1)[1:3]
    assert named[:, 0].tolist() == numbered[:, 0].tolist() == [2, 9]


@given(st.lists(st.sampled_from(["café,train", "1,2,3,4", "流れ;test", "Größe\t5"]), min_size=1, max_size=5))
def test_utf_8_is_never_taken_for_another_encoding(tmp_path_factory, lines):
    (path := tmp_path_factory.getbasetemp() / "text").write_text("\n".join(lines), "utf-8")
    assert read_text(path) == "\n".join(lines)


def test_all_bad_rows_are_found_in_one_pass(read):
    with pytest.raises(Problems) as caught:
        read("1,2,3,4\n1,2\n1,2,3,4\n1,2,3,-4\n")
    assert len(caught.value.problems) == 2


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate(LARGEST_LABEL_FILE + 1)
    with pytest.raises(UserError, match="64 MiB"):
        read_text(tmp_path / "huge.txt")


def test_real_label_files(real_data):
    folder = real_data / "annotations"
    for path in (path for path in folder.glob("*.txt") if "not_boxes" not in path.name):
        lines = path.read_text().strip().splitlines()
        boxes = read_boxes(path)
        assert len(boxes) == len(lines), path
        assert np.isnan(boxes[:, 0]).sum() >= sum("NaN" in line for line in lines)
    assert len(read_boxes(folder / "otb_David_471lines_starts_at_frame300.txt")) == 471
    assert len(read_annotations(list(enumerate(folder.glob("dac_[bs]*.xml"))), Shape(3, 640, 360)).box) == 3
    with pytest.raises(UserError, match="not one box"):
        read_boxes(folder / "uav123_att_boat1_not_boxes.txt")
