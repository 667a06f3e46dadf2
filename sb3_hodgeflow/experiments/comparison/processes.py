"""Calls a function of ``training`` in a process of its own.

On Linux the process is forked from a server that has imported ``preloaded``, which saves seconds for each run.
Elsewhere forking is unsafe or missing, and each call starts a new interpreter.
"""

import importlib
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import pebble
import psutil

_PRELOADED = f"{__package__}.preloaded"
_HEARTBEAT_SECONDS = 0.25
_OUTPUT_BYTES = 20_000


class Failure(NamedTuple):
    """A call that raised or died.

    :param error: one line
    :param details: the traceback and the end of the output
    :param killed: whether a signal ended it, so that another try may succeed
    """

    error: str
    details: str = ""
    killed: bool = False


def call(function: str, *args: Any, on_progress: Callable[[int], None] = lambda steps: None) -> Any:
    """Return ``training.<function>(*args, scratch, progress)``, or a :class:`Failure`.

    An exception from ``on_progress`` kills the call, and so does the death of this process.
    """
    context: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    context.set_forkserver_preload([_PRELOADED])
    progress, (lifeline, our_end) = context.RawValue("q"), context.Pipe(duplex=False)
    start = pebble.concurrent.process(daemon=False, context=context)(_work)  # type: ignore[call-overload]
    with tempfile.TemporaryDirectory(prefix="hodgeflow-", ignore_cleanup_errors=True) as scratch, our_end:
        (output := Path(scratch, "output")).touch()
        try:
            future = start(function, args, output, progress, lifeline)
            while not wait([future], _HEARTBEAT_SECONDS).done:
                on_progress(progress.value)
            result = future.result()
        except pebble.ProcessExpired as death:
            result = _died(death.exitcode)
        if not isinstance(result, Failure):
            return result
        last_words = output.read_bytes()[-_OUTPUT_BYTES:].decode("utf-8", "replace")
        return result._replace(details=f"{result.details}\nOutput:\n{last_words}")


def _work(function: str, args: tuple[Any, ...], output: Path, progress: Any, lifeline: Connection) -> Any:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_caller, args=[lifeline], daemon=True).start()
    with open(output, "ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    try:
        return getattr(importlib.import_module(_PRELOADED).training, function)(*args, output.parent, progress)
    except BaseException as error:
        return Failure(f"{type(error).__name__}: {error}", traceback.format_exc())
    finally:
        sys.stdout.flush()
        _kill_children()


def _end_with_caller(lifeline: Connection) -> None:
    """Nothing is ever sent down this pipe: it wakes the thread when the caller closes its end, or dies."""
    with suppress(OSError):
        lifeline.poll(None)
    _kill_children()
    os._exit(1)


def _kill_children() -> None:
    """Such as a simulator that the environment started."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()


def _died(status: int) -> Failure:
    cause = f"exit status {status}" if status >= 0 else f"signal {-status}, {signal.strsignal(-status)}"
    hint = " (out of memory?)" if status == -9 else ""
    return Failure(f"its process ended without a result: {cause}{hint}", killed=status < 0)
