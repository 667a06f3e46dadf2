"""Calls a function of ``training`` in a process of its own, with one thread.

A launcher is a small server that imports RL Zoo once and forks for each call, which saves seconds per run. Outside
Linux, where forking is unsafe or missing, each call starts a new interpreter. ``multiprocessing``'s own fork server
cannot do this job: Dask's workers are daemons, which it forbids to have children.
"""

import gc
import importlib
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import psutil

from sb3_hodgeflow._files import atomic_write

_TRAINING = "sb3_hodgeflow.experiments.comparison.training"
_THREAD_VARIABLES = ("OMP", "OPENBLAS", "MKL", "NUMBA", "NUMEXPR")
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


class Launcher:
    """Runs one call at a time. Any thread may close it, which kills the call."""

    def __init__(self) -> None:
        self._server: subprocess.Popen[bytes] | None = None
        self._child: psutil.Process | None = None
        self._closed = False
        self._lock = threading.Lock()

    def call(self, function: str, *args: Any, on_progress: Callable[[int], None] = lambda steps: None) -> Any:
        """Return ``training.<function>(*args, scratch, progress)``, or a :class:`Failure`."""
        with self._lock:
            if self._closed:
                return Failure("cancelled")
            if self._server is None or self._server.poll() is not None:
                self._start()
            server, errors = self._server, self._errors
        assert server is not None and server.stdin is not None and server.stdout is not None
        try:
            _send(server.stdin, (function, args))
            while True:
                kind, value = pickle.load(server.stdout)
                if kind == "result":
                    return value
                if kind == "pid":
                    with suppress(psutil.Error):
                        self._child = psutil.Process(value)
                else:
                    on_progress(value)
        except (EOFError, OSError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                server.wait(10)  # For its own status and last words
            self._stop()
            output = _tail(errors)
            reason = output.strip().rpartition("\n")[2] if server.returncode == 1 else _death(server.returncode)
            return Failure(f"the process that starts runs ended: {reason}", output, killed=server.returncode != 1)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._stop()

    def _start(self) -> None:
        environment = {
            **os.environ,
            **{f"{library}_NUM_THREADS": "1" for library in _THREAD_VARIABLES},
            "VECLIB_MAXIMUM_THREADS": "1",
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        }
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the server)
        command = [sys.executable, "-c", f"from {__name__} import serve; serve()"]
        pipe = subprocess.PIPE
        self._server = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._errors, env=environment)

    def _stop(self) -> None:
        if self._child is not None:
            _kill_tree(self._child)
        if self._server is not None:
            self._server.terminate()
            self._server.wait()


def serve() -> None:
    """The server's loop. It ends, and kills its call, as soon as its parent is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group, and the parent decides.
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    forks = sys.platform == "linux"
    if forks:
        gc.disable()
        importlib.import_module(_TRAINING).warm_up()
        gc.freeze()  # Or each child's first collection would walk, and so copy, all that has been imported.
        gc.enable()
        os.register_at_fork(after_in_child=channel.close)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    context: Any = multiprocessing.get_context("fork" if forks else "spawn")
    progress = context.RawValue("q")
    try:
        while True:
            function, args = pickle.load(sys.stdin.buffer)
            progress.value = 0
            with tempfile.TemporaryDirectory(prefix="hodgeflow-", ignore_cleanup_errors=True) as scratch:
                child = context.Process(target=_work, args=(function, args, Path(scratch), progress))
                result = _supervise(child, Path(scratch), progress, channel)
            _send(channel, ("result", result))
    except (EOFError, BrokenPipeError, SystemExit):
        os._exit(128 + signal.SIGTERM)  # Nothing is left to save, and unloading PyTorch takes a second.


def _supervise(child: Any, scratch: Path, progress: Any, channel: IO[bytes]) -> Any:
    (scratch / "output").touch()
    child.start()
    process = psutil.Process(child.pid)
    try:
        _send(channel, ("pid", child.pid))
        # A thread that an environment left behind can keep the child alive after its result is in.
        while child.is_alive() and not (scratch / "result").exists():
            child.join(_HEARTBEAT_SECONDS)
            _send(channel, ("progress", progress.value))  # Raises once nobody reads.
    finally:
        _kill_tree(process)
        child.join()
    try:
        result = pickle.loads((scratch / "result").read_bytes())
    except FileNotFoundError:
        result = Failure(f"its process ended without a result: {_death(child.exitcode)}", killed=child.exitcode < 0)
    if isinstance(result, Failure):
        with open(scratch / "output", "rb") as output:
            return result._replace(details=f"{result.details}\nOutput:\n{_tail(output)}")
    return result


def _work(function: str, args: tuple[Any, ...], scratch: Path, progress: Any) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with open(scratch / "output", "ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    try:
        result = getattr(importlib.import_module(_TRAINING), function)(*args, scratch, progress)
    except BaseException as error:
        result = Failure(f"{type(error).__name__}: {error}", traceback.format_exc())
    sys.stdout.flush()
    with atomic_write(scratch / "result") as file:
        pickle.dump(result, file)


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
    return file.read().decode("utf-8", "replace")


def _death(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    return f"signal {-status}, {signal.strsignal(-status)}" + (" (out of memory?)" if status == -9 else "")


def _kill_tree(root: psutil.Process) -> None:
    with suppress(psutil.Error):
        for process in [*root.children(recursive=True), root]:
            with suppress(psutil.Error):
                process.kill()
