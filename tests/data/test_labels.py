import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scnn.data.clip import Problems
from scnn.data.labels import LARGEST_LABEL_FILE, read_boxes
from scnn.data.layouts.dac import read_annotation
from scnn.errors import UserError

position, extent = st.integers(-400, 4000).map(lambda n: n / 4), st.integers(1, 4000).map(lambda n: n / 4)
rows = st.lists(st.none() | st.tuples(position, position, extent, extent), min_size=1, max_size=8)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("labels") / "boxes.txt"

    def from_text(text):
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_boxes(path)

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
    lines = [["x", "y", "Width", "Height"]] * header + [map(str, row or [hidden] * 4) for row in rows]
    found = read(mark + newline.join(map(separator.join, lines)) + newline * blank_lines)
    np.testing.assert_array_equal(found, [row or [np.nan] * 4 for row in rows])


@given(text=st.text('0123456789,;.-e \t\n"xywhNa\0', max_size=60) | st.binary(max_size=40))
def test_any_file_is_read_or_refused(read, text):
    with contextlib.suppress(UserError):
        found = read(text)
        assert found.shape[1] == 4 and not (found[:, 2:] <= 0).any()


@pytest.mark.parametrize(
    "text",
    [
        "frame,time,x,y,w,h,confidence\n0,0.0,1.5,2,3,4,0.9\n",
        '"frame";"x";"y";"w";"h"\r\n1;1,5;2;3;4\r\n;;;;\r\n',
        "Flight 7\nxmin,ymin,xmax,ymax\n1.5,2,4.5,6\n",
        "1,1.5,2,3,4,0\n",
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
        ("frame,x,y,w,h\n0,1,2,3,4\n0,5,6,7,8\n", "line 3.*several objects"),
        ("10,20,30,40,200,210,30,40\n", "line 1.*several objects"),
        ("frame,x,y,w,h\n0,1,2,3,4\n2,1,2,3,4\n", "line 3.*frame 1 is due"),
        ("1,2,3,4\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_rows_are_named(read, text, message):
    with pytest.raises(UserError, match=rf"boxes\.txt.*{message}"):
        read(text)


def test_all_bad_rows_are_found_in_one_pass(read):
    with pytest.raises(Problems) as caught:
        read("1,2,3,4\n1,2\n1,2,3,4\n1,2,3,-4\n")
    assert len(caught.value.problems) == 2


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate(LARGEST_LABEL_FILE + 1)
    with pytest.raises(UserError, match="64 MiB"):
        read_boxes(tmp_path / "huge.txt")


def test_real_label_files(real_data):
    folder = real_data / "annotations"
    for path in (path for path in folder.glob("*.txt") if "not_boxes" not in path.name):
        lines = path.read_text().strip().splitlines()
        boxes = read_boxes(path)
        assert len(boxes) == len(lines), path
        assert np.isnan(boxes[:, 0]).sum() >= sum("NaN" in line for line in lines)
    assert len(read_boxes(folder / "otb_David_471lines_starts_at_frame300.txt")) == 471
    assert all(read_annotation(path)[2] > 0 for path in folder.glob("dac_*.xml") if "results" not in path.name)
    with pytest.raises(UserError, match="not one box"):
        read_boxes(folder / "uav123_att_boat1_not_boxes.txt")
