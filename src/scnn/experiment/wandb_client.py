"""Starting and ending a W&B run, so that a server which is out of reach holds no job up."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from netrc import NetrcParseError, netrc
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from scnn.errors import UserError, first_line
from scnn.experiment.config.schema import Wandb

START_SECONDS = 10.0  # under `wandb.mode=auto`; W&B's own limit is 90
FINISH_SECONDS = 120.0  # enough to upload a checkpoint; W&B's own limit is a week


@contextmanager
def tracked(settings: Wandb, outputs: Path, **run: Any) -> Iterator[Any]:
    """Yield a W&B run, which is marked as failed if the block raises, or None if W&B is disabled."""
    if (os.environ.get("WANDB_MODE") if settings.mode == "auto" else settings.mode) == "disabled":
        yield None
        return
    outputs = outputs.expanduser().resolve()
    outputs.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_DATA_DIR", str(outputs / "wandb"))  # an offline run's artifacts wait there
    for name in ("CACHE", "ARTIFACT"):
        os.environ.setdefault(f"WANDB_{name}_DIR", str(outputs / "cache" / "wandb"))

    wandb_run = _start(settings.mode, project=settings.project, entity=settings.entity, dir=outputs, **run)
    _stop_watching_imports()
    upload = shlex.join(["wandb", "sync", str(Path(wandb_run.dir).parent)])
    place = f"offline; upload with: {upload}" if wandb_run.offline else wandb_run.url
    print(f"W&B: {place}", flush=True)
    exit_code = 1
    try:  # the run's `with` would print a traceback for a user's mistake
        yield wandb_run
        exit_code = 0
    finally:
        try:
            wandb_run.finish(exit_code)
        except TimeoutError:
            print(f"W&B: the upload did not finish in time; complete it with: {upload}", flush=True)


@contextmanager
def despite_a_lost_server() -> Iterator[None]:
    """Let a job go on if the block cannot reach the server. To log an artifact or a table, W&B first asks it."""
    import wandb

    try:
        yield
    except wandb.Error as error:
        print(f"W&B: not everything was logged, so repeat the command later ({first_line(error)})", flush=True)


def _start(mode: str, **run: Any) -> Any:
    import wandb

    if mode != "auto":
        try:
            return wandb.init(settings=_client_settings(mode=mode), **run)
        except wandb.Error as error:
            raise UserError(f"W&B: {first_line(error)}. Use wandb.mode=offline, or log in") from error
    if _is_logged_in():
        patience = float(os.environ.get("WANDB_INIT_TIMEOUT", START_SECONDS))
        try:
            return wandb.init(settings=_client_settings(mode="online", init_timeout=patience), **run)
        except wandb.Error as error:
            print(f"W&B: the server did not start the run, so it goes on offline ({first_line(error)})", flush=True)
    return _start("offline", **run)


def _stop_watching_imports() -> None:
    """W&B notes which libraries a run imports. In a loader's forked worker, that makes the import fail."""
    from wandb.sdk.lib.import_hooks import unregister_all_post_import_hooks

    unregister_all_post_import_hooks()


def _client_settings(**settings: Any) -> Any:
    """W&B's defaults would upload the console, the machine's details and the state of the git checkout."""
    import wandb

    return wandb.Settings(
        silent=True,
        console="off",
        disable_git=True,
        save_code=False,
        x_disable_meta=True,
        finish_timeout=float(os.environ.get("WANDB_FINISH_TIMEOUT", FINISH_SECONDS)),
        finish_timeout_raises=True,
        **settings,
    )


def _is_logged_in() -> bool:
    """Tell whether the user has a key, and has not turned W&B's syncing off."""
    import wandb

    settings = wandb.setup().settings
    has_key = settings.api_key or settings.identity_token_file or _has_stored_key(settings.base_url)
    return bool(has_key) and settings.mode == "online"


def _has_stored_key(address: str) -> bool:
    """Look where `wandb login` files its key, which is under the host with its port."""
    path = Path(os.environ.get("NETRC", "~/.netrc")).expanduser()
    try:
        return netrc(path).authenticators(urlsplit(address).netloc) is not None
    except (OSError, NetrcParseError):
        return False
