"""The `boxkernels` command. Each command is imported as it runs, so `--help` skips torch."""

import importlib
import os
import sys
import warnings
from collections.abc import Sequence

from boxkernels.cli.arguments import build_parser
from boxkernels.cli.terminal import printable

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # As a shell reports the signals.


def main(argv: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(argv)
    try:
        command = importlib.import_module(f"boxkernels.cli.{options.command}")
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _report("warning", message)
            command.run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        _report("error", "interrupted")
        return _INTERRUPTED
    except OSError as error:
        _report("error", f"{error.filename}: {error.strerror}" if error.filename else error)
        return 1
    # torch reports a lack of memory as a RuntimeError.
    except (
        ValueError,
        TypeError,
        ArithmeticError,
        MemoryError,
        RuntimeError,
        ModuleNotFoundError,
    ) as error:
        _report("error", str(error) or type(error).__name__)
        return 1
    return 0


def _report(level: str, message: object) -> None:
    print(f"boxkernels: {level}:", *map(printable, str(message).splitlines()), file=sys.stderr)
