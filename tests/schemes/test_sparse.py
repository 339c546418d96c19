"""What computing only where a snippet moves can miss, and how a run chooses what counts as moving."""

import json

import pytest
import torch
from commands import QUICK, call, refusal, results
from networks import moving_squares, relative_error, sparse_detector

import scnn
from scnn.evaluation.choosing import Trial, cheapest
from scnn.model.checkpoint import Checkpoint

SPAN, HEIGHT, WIDTH = 16, 96, 160
STEADY = [20 + 8 * number for number in range(SPAN)]


def target_at(columns, side=6, contrast=100):
    """A square on a grey ground, at a column for each frame."""
    frames = torch.full((1, SPAN, 3, HEIGHT, WIDTH), 100, dtype=torch.uint8)
    for frame, x in zip(frames[0], columns, strict=True):
        frame[:, 47 : 47 + side, x : x + side] += contrast
    return frames


@pytest.fixture(scope="module")
def detector():
    return sparse_detector("resnet18", (HEIGHT, WIDTH), "point.PointHead", N=SPAN, threshold=8, margin=2)


def sparse_and_dense(detector, frames):
    with torch.no_grad():
        return [
            stages.raw(stages.encode(frames))
            for stages in (detector.stages, detector.variant(detector.spec.baseline).stages)
        ]


@pytest.mark.parametrize(
    "frames",
    [
        target_at([60] * SPAN),
        target_at([20] * 10 + STEADY[:6]),
        target_at(STEADY[:6] + [STEADY[6]] * 10),
        target_at(STEADY, contrast=9),
        target_at([x + 3 for x in STEADY], side=3),
    ],
    ids=["stands still", "starts", "stops", "faint", "three pixels on a corner of four cells"],
)
def test_the_answer_at_a_target_is_the_dense_networks(detector, frames):
    assert not detector.stages.encode(frames).cells.is_dense
    sparse, dense = sparse_and_dense(detector, frames)
    for number, frame in enumerate(frames[0]):
        y, x = ((frame[0] > 100).nonzero().float().mean(0) // 4).long()
        torch.testing.assert_close(sparse[number, y, x], dense[number, y, x], rtol=0.02, atol=0.02)
        assert not torch.allclose(dense[number, y, x], dense[number, 4, x], rtol=1e-3, atol=1e-3)


def test_a_moving_target_within_the_threshold_is_lost(detector):
    sparse, dense = sparse_and_dense(detector, target_at(STEADY, contrast=8))
    assert torch.equal(sparse[0], sparse[-1]) and not torch.equal(dense[0], dense[-1])


@pytest.mark.parametrize("change", ["cut", "fade", "pan"])
def test_a_snippet_that_changes_everywhere_is_computed_whole(detector, change):
    picture, frames = torch.randint(128, (3, HEIGHT, WIDTH)), torch.empty(1, SPAN, 3, HEIGHT, WIDTH, dtype=torch.uint8)
    for number in range(SPAN):
        pictures = {"cut": picture.flip(2) if number > 7 else picture, "fade": picture + 5 * number}
        frames[0, number] = pictures.get(change, picture.roll(number, 2))
    assert detector.stages.encode(frames).cells.coarse.all()
    assert relative_error(*sparse_and_dense(detector, frames)) < 1e-5


def test_the_reference_is_differentiable():
    detector = sparse_detector("resnet18")
    detector.stages.raw(detector.stages.encode(moving_squares(1, 5, 78, 94))).square().sum().backward()
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in detector.backbone.parameters())


def test_the_cheapest_trial_within_the_tolerance_is_chosen():
    trials = [
        Trial({"threshold": number}, {}, loss, ceiling)
        for number, (loss, ceiling) in enumerate([(0.2, 2), (0.4, 5), (3, 9)])
    ]
    assert cheapest(trials, 0.5) is trials[1] and cheapest(trials, 0.1) is trials[0]


def test_any_per_frame_checkpoint_runs_so(trained, tmp_path, capsys):
    checkpoint, outputs = trained["checkpoint"], f"outputs={tmp_path}"
    everything = scnn.evaluate(checkpoint, "scheme=sparse", "scnn.m=null", "scheme.threshold=-1", outputs)
    assert (everything["moving_cells"], everything["mean_iou"]) == (100, pytest.approx(trained["mean_iou"], abs=0.01))
    nothing = scnn.evaluate(checkpoint, "scheme=sparse", "scheme.threshold=255", "detect_every=2", outputs)
    assert (nothing["moving_cells"], nothing["ceiling"]) == (0, 2 * nothing["N"])
    assert nothing["mean_iou"] < everything["mean_iou"]

    video, words = next(trained["root"].rglob("*.mp4")), [f"checkpoint={checkpoint}", outputs]
    call("predict", *words, f"source={video}", "scheme=sparse", "video=false", f"out={tmp_path}/rows")
    rows = list(scnn.load(checkpoint, engine="eager", scheme="sparse", margin=1).stream(video))
    assert len(rows) == len((tmp_path / "rows/boxes.csv").read_text().splitlines()) - 1 == 40

    capsys.readouterr()
    call("benchmark", *words, f"source={video}", "scheme=sparse", "baseline=quick", "rounds=2", "json=true")
    (row,) = json.loads(capsys.readouterr().out)
    assert row["scheme"] == "sparse" and 0 < row["moving_cells"] <= 100 and row["fps"] > 0


@pytest.mark.parametrize(
    "words,message",
    [
        ("evaluate scheme.margin=1", "needs scheme=sparse"),
        ("evaluate scheme=sparse scnn.m=4", "needs scheme=snippet"),
        ("evaluate scheme=stack", "scheme must be"),
        ("evaluate scheme=sparse scheme.threshold=300", "from -1 to 255"),
        ("export scheme=sparse out=model.onnx", "scheme=snippet exports"),
    ],
)
def test_mistakes_are_named(trained, elsewhere, words, message):
    assert message in refusal(*words.split(), f"checkpoint={trained['checkpoint']}")


def test_a_run_stores_what_validation_chose(trained, tmp_path, capsys):
    words = [*QUICK, *trained["overrides"], f"init={trained['checkpoint']}", "trainer.max_epochs=0", "scheme=sparse"]
    words = [word for word in words if not word.startswith("scnn.m")]
    call("train", *words, "scheme.margin=1", "scheme.tolerance=100", "wandb.mode=disabled", f"outputs={tmp_path}")
    (result,) = results(tmp_path)
    best = result["folder"] / "checkpoints/best.ckpt"
    assert f"chose scheme.threshold={result['motion_threshold']} scheme.margin=1" in capsys.readouterr().out
    assert Checkpoint.read(best).detector().scheme.motion == (result["motion_threshold"], 1)
    again = scnn.evaluate(best, f"outputs={tmp_path}")
    assert (again["mean_iou"], again["moving_cells"]) == (result["mean_iou"], result["moving_cells"])
    assert scnn.evaluate(best, "scheme=snippet", f"outputs={tmp_path}")["mean_iou"] == trained["mean_iou"]
