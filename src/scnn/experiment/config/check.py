"""Checking all jobs before the first starts: every part, every trainer setting, every dataset."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

import torch

from scnn.canonical.form import Canonical
from scnn.errors import UserError, first_line
from scnn.experiment.config.facts import Facts
from scnn.experiment.config.resolve import detector_spec, resolve_model
from scnn.experiment.config.schema import Job, RunConfig
from scnn.experiment.imports import import_training_stack
from scnn.experiment.run import Run, loss_settings, optimising_settings, prepare_run, starting_detector
from scnn.files import digest
from scnn.model.detector import Detector
from scnn.provenance import is_library
from scnn.targets import build, offered, parameters_of

Item = TypeVar("Item")


def _distinct(items: Iterable[Item], key: Callable[[Item], Any]) -> list[Item]:
    return list({digest(key(item)): item for item in items}.values())


def check(jobs: Sequence[Job]) -> list[Run]:
    """Return the jobs' runs, or raise for the first mistake. The quick checks come first, and write nothing."""
    models = [(resolve_model(job.config, facts := Facts(job)), facts) for job in jobs]
    for config, _ in _distinct(models, lambda model: [model[0].scheme, model[0].scnn, model[0].augment]):
        build(detector_spec(config).scheme, "scheme")
        build(config.augment, "augment")
    for config, facts in _distinct(models, lambda model: _architecture(model[0])):
        for network in starting_detector(detector_spec(config), facts).networks.values():
            _try_network(network)
    for config, facts in models:
        if config.data.get("root") is not None:  # synthetic clips are made only once all else has passed
            facts.data_for(detector_spec(config).task)
    import_training_stack()
    _check_training_settings([config for config, _ in models])
    runs = list(map(prepare_run, jobs))
    _prepare_data(runs)
    for run in _distinct(runs, _parts):
        _rehearse(run)
    return runs


def check_scheme(job: Job) -> None:
    """Build a job's scheme from its `scnn.*` keys, which needs neither data nor weights."""
    build(offered(job.config.scheme, "scheme", **job.config.scnn), "scheme")


def check_swept_keys(jobs: Sequence[Job], swept: Sequence[str]) -> None:
    """Refuse to sweep a key that a scheme does not take, since all its values would be one run.

    An experiment's variants bring their schemes, so there it is enough that one of them takes the key.
    """
    for key in (key for key in swept if key.startswith("scnn.") or key == "input"):
        name, lacking, is_used = key.removeprefix("scnn."), [], False
        for job in jobs:
            if name not in parameters_of(job.config.scheme, "scheme") or name in job.config.scheme:
                lacking.append(job)
            elif not is_used:
                spec = detector_spec(resolve_model(job.config, Facts(job)))
                is_used = name not in build(spec.scheme, "scheme").unused_arguments
        if lacking and (not is_used or not lacking[0].config.sweep.variant):
            raise UserError(f"{key} is swept, but scheme={lacking[0].names['scheme']} does not take it")
        if not is_used:
            raise UserError(f"{key} is swept, but it changes nothing in the per-frame network")


def check_same_network(run: Run, parent: Run) -> None:
    """Refuse a variant whose weights are shaped otherwise than those of the variant that it starts from."""
    shapes, parents_shapes = (
        {name: value.shape for name, value in Detector(spec).state_dict().items()} for spec in (run.spec, parent.spec)
    )
    if shapes != parents_shapes:
        raise UserError(
            f"variant {run.config.sweep.variant} cannot start from {run.config.init}: their networks differ"
        )


def _parts(run: Run) -> list[Any]:
    return [run.spec.task, run.spec.head, run.spec.scheme["_target_"], run.config.loss]


def _architecture(config: RunConfig) -> list[Any]:
    """Return all that decides whether the layers run together, which m and N do not."""
    is_statistical = config.scnn.get("m") is not None
    return [asdict(detector_spec(config).changed(m=is_statistical, N=0)), config.init, config.backbone["weights"]]


def _try_network(network: Detector) -> None:
    frames = 255 * torch.rand(1, min(2, network.scheme.span), 3, network.spec.height, network.spec.width)
    with _named_failure("the backbone, scheme, head and decoder do not run together"), torch.no_grad():
        network.eval()(frames)
        if isinstance(planes := network.stages.encode(frames), Canonical):
            network.statistical.check(planes.mean)


def _check_training_settings(configs: Sequence[RunConfig]) -> None:
    from scnn.experiment.trainer import check_settings
    from scnn.training.loss import Loss
    from scnn.training.optimising import Optimising

    for config in _distinct(configs, lambda config: [config.task, config.loss, optimising_settings(config)]):
        Loss(build(detector_spec(config).task, "task").criterion, **loss_settings(config))
        Optimising(**optimising_settings(config)).configure([torch.nn.Parameter(torch.zeros(2, 2))], steps=100)
    for config in _distinct(configs, lambda config: [config.trainer, config.callbacks, config.logger]):
        check_settings(config.trainer, config.callbacks, config.logger)


def _prepare_data(runs: Sequence[Run]) -> None:
    """Cache the frames, which finds corrupt images now and builds the cache once."""
    from scnn.data.progress import console

    for note in dict.fromkeys(note for run in runs for note in run.dataset.notes):
        console.print(f"Note: {note}")
    for run in _distinct(runs, lambda run: [run.config.data, run.spec.height, run.spec.width, run.spec.scheme]):
        run.dataset.frames(run.spec.height, run.spec.width)
        if build(run.spec.scheme, "scheme").views:
            run.dataset.frames(None, None)


def _rehearse(run: Run) -> None:
    """Go through all that a run will ask of its task and scheme, on a few frames, so that no training ends in vain."""
    from scnn.data.sampler import Step
    from scnn.engine.engine import Engine
    from scnn.evaluation.scoring import Scorer
    from scnn.video.canvas import Canvas

    task, who = run.dataset.task, f"task={run.names['task']} under scheme={run.names['scheme']}"
    module, data = run.module(run.spec), run.data(run.spec, every=1, per_frame_share=0)
    data.sampler.batch_frames, data.sampler.batch_snippets = 2, 1
    with _named_failure(f"{who} cannot take a training step"), torch.no_grad():
        module.batch_losses(data.augmented(data.sampler[Step(0, shuffled=False)]))

    segment = next(segment for segment in run.dataset.split["val"] if run.dataset.frames_with_a_target(segment).any())
    start = segment.start + int(run.dataset.frames_with_a_target(segment).nonzero()[0])
    frames_to_skip_in = 2 * module.detector.scheme.context + 1
    segment = segment._replace(start=start, stop=min(segment.stop, start + frames_to_skip_in))
    every = 2 if segment.stop - start == frames_to_skip_in else 1
    scorer = Scorer.of(run.dataset, module.detector, Engine("eager", torch.device("cpu"), "float32", run.config.cache))
    with _named_failure(f"{who} cannot score its detections"):
        prediction = replace(scorer, every=every).predict(segment)
        task.evaluator.logged_scores(scorer.score([prediction]))
        task.evaluator.choose_threshold([prediction])
        scorer.baselines([segment])
    with _named_failure(f"{who} cannot present its detections"):
        labels, first = prediction.labels, prediction.detections[0]
        task.presenter.records(0, 0.0, first, labels.size, 0.0)
        pixels = scorer.cache.read(segment.clip, range(start, start + 1))[0]
        task.presenter.draw(Canvas.of_rgb(pixels), [first], 0.0, labels.targets[0])


@contextmanager
def _named_failure(what: str) -> Iterator[None]:
    """Turn a part's exception into one line, with the place in the user's code if it passed through any."""
    try:
        yield
    except (UserError, OSError):
        raise
    except Exception as error:
        calls = traceback.extract_tb(error.__traceback__)
        users = [call for call in calls if not is_library(Path(call.filename)) and Path(call.filename).is_file()]
        place = f" ({users[-1].filename}, line {users[-1].lineno})" if users else ""
        raise UserError(f"{what}: {type(error).__name__}: {first_line(error)}{place}") from error
