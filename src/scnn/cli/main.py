"""Statistical convolutional networks: one CNN pass for a whole snippet of video.

usage: scnn COMMAND [key=value ...]

  train       train, test and time one detector; with -m, a sweep
  report      Tables 1 and 2 and the accuracy-speed plots, from finished runs
  inspect     what a dataset holds, its split and its problems
  evaluate    test a checkpoint, also at another m, N or rule
  predict     boxes.csv and an annotated video
  compare     agreement against speed for each way to share work, on a video without labels
  benchmark   frames/s and latency beside the fastest per-frame network
  export      an ONNX model that runs without this package

Each answers --help. Example: scnn train backbone=resnet18 scnn.m=8,10,12,14 -m
"""

import signal
import sys
from collections.abc import Sequence

from scnn.errors import UserError, without_secrets
from scnn.importing import import_for_good

COMMANDS = ("train", "report", "inspect", "evaluate", "predict", "compare", "benchmark", "export")
HELP = ("-h", "--help")


def _run(name: str | None, args: Sequence[str]) -> None:
    if name in (None, *HELP):
        print(__doc__)
        return
    if name not in COMMANDS:
        raise UserError(f"unknown command {name!r}; choose from {', '.join(COMMANDS)}")
    command = import_for_good(f"scnn.cli.{name}")
    from scnn.engine.process import keep_freed_memory  # only now, since it needs torch

    keep_freed_memory()
    if any(arg in HELP for arg in args):
        print(command.__doc__)
    else:
        command.main(args)


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command that the arguments name. A user's mistake ends in one line, and a status of 1."""
    args = sys.argv[1:] if argv is None else argv
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that files are closed and jobs are ended
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # a closed terminal does the same, except under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        _run(args[0] if args else None, args[1:])
    except UserError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        reason = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        sys.exit(f"error: {without_secrets(reason)}")
    except MemoryError:
        sys.exit("error: out of memory; lower the size or the batch")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
