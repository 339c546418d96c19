from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scnn.data.clip import Clip, Entry
from scnn.data.splits import LONGEST_STEP, from_list, split
from scnn.errors import UserError

videos = st.lists(
    st.lists(st.lists(st.sampled_from([1, 1, 1, 2, 50]), min_size=1, max_size=40), min_size=1, max_size=3),
    min_size=3,
    max_size=8,
)


def clips_of(videos):
    """Each video is a list of parts, and each part the steps between its frame numbers."""
    clips = []
    for video, parts in enumerate(videos):
        start = 0
        for part, steps in enumerate(parts):
            names = {"category": f"c{video % 2}", "video": f"v{video}"}
            entry = Entry(f"v{video}_{part}", Path(), None, numbers=tuple(np.cumsum(steps)), **names)
            clips.append(Clip(entry, None, np.cumsum(steps) / 30, (9, 9), start, "", ""))
            start += len(steps)
    return clips


@given(videos, st.sampled_from(["time", "video"]))
def test_every_frame_is_in_one_part_and_no_segment_spans_a_gap(videos, method):
    clips = clips_of(videos)
    segments = [segment for part in split(clips, method).values() for segment in part]
    seen = Counter((clip, frame) for clip, start, stop in segments for frame in range(start, stop))
    assert seen == {(index, frame): 1 for index, clip in enumerate(clips) for frame in range(len(clip))}
    assert all((np.diff(clips[clip].entry.numbers[start:stop]) <= LONGEST_STEP).all() for clip, start, stop in segments)


@given(videos)
def test_by_time_training_comes_first_on_each_videos_timeline(videos):
    clips, timelines = clips_of(videos), {}
    for rank, segments in enumerate(split(clips, "time").values()):
        for clip, start, _ in segments:
            timelines.setdefault(clips[clip].entry.video, []).append((clips[clip].start + start, rank))
    for places in timelines.values():
        ranks = [rank for _, rank in sorted(places)]
        assert ranks == sorted(ranks) and ranks[0] == 0


@given(videos)
def test_by_video_the_parts_of_a_video_stay_together(videos):
    clips = clips_of(videos)
    parts = [{clips[segment.clip].entry.video for segment in segments} for segments in split(clips, "video").values()]
    assert all(parts) and sum(map(len, parts)) == len(videos)


def test_the_shares_are_70_15_15():
    parts = split(clips_of([[[1] * 60, [1] * 40]]), "time")
    assert [sum(stop - start for _, start, stop in part) for part in parts.values()] == [70, 15, 15]


def test_a_users_list(tmp_path):
    clips, path = clips_of([[[1], [1]], [[1]], [[1]], [[1]]]), tmp_path / "split.csv"
    path.write_text("\ufeffname;part\r\nv0;train\r\nv1_0;Val\r\nv2;test\r\nv3;skip\r\n")
    assert from_list([clip.entry for clip in clips], path) == [0, 0, 1, 2, -1]
    path.write_text("v0_0,train\nv0_1,test\nv1,val\nv9,test\n")
    with pytest.raises(UserError, match=r"(?s)line 4.*v9.*v2_0 is not listed.*v0 must stay together"):
        from_list([clip.entry for clip in clips], path)
