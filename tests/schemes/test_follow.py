"""Following: its parts on drawn scenes whose truth is known, and the scheme through the commands."""

import csv
import json
from itertools import count, islice, product
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from commands import QUICK, call, refusal, results
from footage import write_dataset, write_video
from hypothesis import given
from hypothesis import strategies as st

import scnn
from scnn.data import demo
from scnn.linking import Linker
from scnn.schemes.follow import finding, zooming
from scnn.schemes.follow.aligning import Track
from scnn.schemes.follow.windows import cut

GROUND = np.random.default_rng(0).integers(90, 110, (120, 200, 3)).astype(np.uint8)


def scene(centre):
    """A bright blob on a still ground, or the ground alone."""
    if centre is None:
        return GROUND
    y, x = np.mgrid[:120, :200] + 0.5
    return (GROUND + 140 * np.exp(-((x - centre[0]) ** 2 + (y - centre[1]) ** 2) / 18)[..., None]).astype(np.uint8)


def followed(centres, every=12):
    """The path under networks that know the truth, and the frames that were looked at whole."""
    looked = []

    def find(frame):
        looked.append(frame.number)
        return np.array([[30, 100, 12, 12, 0.01] if frame.centre is None else [*frame.centre, 12, 12, 0.9]])

    def look(frame, boxes):
        near = [frame.centre is not None and np.hypot(*(box[:2] - frame.centre)) < 9 for box in boxes]
        return np.array(
            [[*frame.centre, 12, 12, 0.9] if own else [*box, 0.01] for box, own in zip(boxes, near, strict=True)]
        )

    frames = (SimpleNamespace(number=number, centre=own, original=scene(own)) for number, own in enumerate(centres))
    return finding.path(frames, find, look, every, 3, 1), looked


def wavy(step):
    return np.array([100 + 50 * np.sin(step / 12), 60 + 12 * np.sin(step / 3)])


@given(st.integers(0, 1000))
def test_a_linker_with_room_to_wait_finds_the_best_path(seed):
    random = np.random.default_rng(seed)
    scores, costs, linker = random.normal(size=(5, 3)), random.uniform(0, 2, (5, 3, 3)), Linker(lag=5)
    for step in range(5):
        assert not linker.push(step, scores[step], costs[step] if step else None)

    def total(path):
        return scores[range(5), path].sum() - costs[range(1, 5), path[:-1], path[1:]].sum()

    assert [choice for _, choice in linker.finish()] == list(max(product(range(3), repeat=5), key=total))


@pytest.mark.parametrize("zoom", [0.4, 1, 1.7, 3.2])
def test_a_window_is_centred_at_any_zoom(zoom):
    bright = (cut(scene((77.3, 51.6)), np.array([77.3, 51.6]), zoom, 32, 24)[..., 0] - 115.0).clip(0)
    centre = [(bright * (places + 0.5)).sum() / bright.sum() for places in np.mgrid[:24, :32]]
    np.testing.assert_allclose(centre, [12, 16], atol=0.25)


@given(st.floats(-500, 700), st.floats(-500, 700), st.floats(0.05, 40))
def test_a_window_can_lie_anywhere(x, y, zoom):
    assert 90 <= cut(GROUND, np.array([x, y]), zoom, 8, 8).mean() <= 110


def test_a_track_holds_its_target_to_a_fraction_of_a_pixel():
    track = Track(scene(wavy(0)), np.array([*wavy(0), 12, 12])).through([scene(wavy(step)) for step in range(1, 20)])
    assert abs(np.array(track.centres) - [wavy(step) for step in range(1, 20)]).max() < 0.6


def test_the_path_bends_between_key_frames():
    path, looked = followed([wavy(step) for step in range(41)])
    assert max(np.hypot(*(row[:2] - frame.centre)) for frame, row in path) < 1
    assert looked == [0, 12, 24, 36]


def test_a_lost_target_is_looked_for_until_it_is_back():
    centres = [wavy(step) for step in range(15)] + [None] * 14 + [wavy(step) - 30 for step in range(25)]
    path, looked = followed(centres)
    rows = [row for _, row in path]
    assert np.diff([own for own in looked if 15 <= own <= 30]).tolist() == [3] * 5 and looked[-2:] == [30, 42]
    assert all(np.hypot(*(rows[at][:2] - centres[at])) < 1 for at in (*range(15), *range(29, 54)))


def test_after_a_cut_each_side_keeps_its_own_place():
    centres = [wavy(step) for step in range(13)] + [wavy(step) - [80, 30] for step in range(13, 30)]
    assert max(np.hypot(*(row[:2] - frame.centre)) for frame, row in followed(centres)[0]) < 1


def test_an_endless_stream_is_answered_with_a_bounded_delay():
    steps = count()
    path, _ = followed(wavy(step) for step in steps)
    assert [frame.number for frame, _ in islice(path, 100)] == list(range(100))
    assert next(steps) <= 100 + 2 * 12


def test_training_windows_keep_their_label_on_the_target():
    centres = np.array([wavy(step) for step in range(4)])
    targets, random, shown = np.c_[centres, np.full((4, 2), 12)] / [200, 120, 200, 120], np.random.default_rng(0), 0
    for _ in range(30):
        for pixels, box in zip(*zooming.example(list(map(scene, centres)), targets, random, 32, 3), strict=True):
            if not np.isnan(box[0]):
                shown += 1
                assert pixels[int(32 * box[1]), int(32 * box[0])].min() > 200
    assert 80 < shown < 120


@pytest.fixture(scope="module")
def follower(tmp_path_factory):
    folder = tmp_path_factory.mktemp("follow")
    data = ["data=videos", f"data.root={write_dataset(folder / 'clips', 40, alike=True)}", "data.split=video"]
    own = ["scheme=follow", "head=grid", "size=demo", "scheme.side=32", "scnn=fast", "scnn.m=3", "scnn.N=8"]
    own += ["trainer.max_epochs=36", "trainer.check_val_every_n_epoch=36", "recipe.batch_frames=16", "recipe.lr=0.01"]
    call("train", *QUICK, *data, *own, "wandb.mode=disabled", f"outputs={folder}")
    (result,) = results(folder)
    return result | {"outputs": folder, "checkpoint": result["folder"] / "checkpoints/best.ckpt"}


def test_one_command_trains_both_networks_into_one_checkpoint(follower):
    assert follower["hit_rate"] > 70 and (follower["scheme"], follower["m"], follower["delay"]) == ("follow", 3, 54)
    assert 1 < follower["ceiling"] < 24 and follower["speedup"] > 0


def test_evaluate_predict_and_the_stream_agree(follower, tmp_path, capsys):
    words = [f"checkpoint={follower['checkpoint']}", f"outputs={follower['outputs']}"]
    call("evaluate", *words, "json=true")
    assert json.loads(capsys.readouterr().out)["mean_iou"] == pytest.approx(follower["mean_iou"], abs=1e-3)
    frames, boxes = demo.render("car", 0, 40)
    call(
        "predict",
        *words,
        "engine=eager",
        f"source={write_video(tmp_path / 'a.mp4', frames)}",
        f"out={tmp_path / 'out'}",
    )
    with (tmp_path / "out/boxes.csv").open() as file:
        written = np.array([[float(row[key]) for key in "xywh"] for row in csv.DictReader(file)])
    np.testing.assert_allclose(
        np.array(list(scnn.load(follower["checkpoint"], engine="eager").stream(frames)))[:, 2:6], written, atol=0.05
    )
    assert np.nanmedian(abs(written - boxes)) < 3


@pytest.mark.parametrize("length", [1, 2, 25, 26])
def test_every_frame_of_a_short_or_blank_clip_gets_a_row(follower, length):
    found = list(scnn.load(follower["checkpoint"], engine="eager").stream(np.zeros((length, 9, 70, 3), np.uint8)))
    assert [row.frame for row in found] == list(range(length)) and np.isfinite(found).all()


def test_export_writes_both_networks(follower, tmp_path):
    call("export", f"checkpoint={follower['checkpoint']}", "scnn.m=null", f"out={tmp_path}/a.onnx")
    frames, detector = (
        255 * torch.rand(2, 3, 32, 32),
        scnn.load(follower["checkpoint"], engine="eager", m=None).detector,
    )
    for name, network in (("a.onnx", detector), ("a.zoom.onnx", detector.views["zoom"])):
        (found,) = onnxruntime.InferenceSession(tmp_path / name).run(None, {"frames": frames.numpy()})
        np.testing.assert_allclose(found[..., -1], network(frames[None])[0, ..., -1].detach(), atol=1e-4)


@pytest.mark.parametrize(
    "words,cause",
    [
        (["input=change"], "needs input=rgb"),
        (["scheme.find_every=0"], "scheme.find_every"),
        (["scheme.average=true", "scnn.m=3"], "scnn.m=null"),
    ],
)
def test_what_cannot_be_followed_is_refused(tmp_path, words, cause):
    assert cause in refusal("train", *QUICK, "head=grid", "scheme=follow", *words, f"outputs={tmp_path}")
