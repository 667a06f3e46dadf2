"""Run a Python program in a process of its own, without paying seconds for PyTorch's import each time.

The process is forked from a server that has imported ``tests.preloaded``.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

if sys.platform == "linux":
    CONTEXT = multiprocessing.get_context("forkserver")
    CONTEXT.set_forkserver_preload(["tests.preloaded"])
else:
    CONTEXT = multiprocessing.get_context("spawn")


def python(*arguments, cwd, check=True):
    """As ``subprocess.run([sys.executable, *arguments])``, for ``-m MODULE``, ``-c CODE`` or a script."""
    arguments = list(map(str, arguments))
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        process = CONTEXT.Process(target=_run, args=(arguments, cwd, outputs))
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        stdout, stderr = (path.read_text("utf-8") for path in outputs)
    assert not check or process.exitcode == 0, stdout + stderr
    return subprocess.CompletedProcess(arguments, process.exitcode, stdout, stderr)


def _run(arguments, cwd, outputs):
    for stream, path in zip((sys.stdout, sys.stderr), outputs, strict=True):
        with open(path, "wb") as file:
            os.dup2(file.fileno(), stream.fileno())
        stream.reconfigure(encoding="utf-8")
    multiprocessing.set_forkserver_preload(["__main__"])  # Python's default, for a server of the program's own.
    os.chdir(cwd)
    sys.path.insert(0, str(cwd))
    sys.argv = arguments[1:] if arguments[0] in ("-m", "-c") else arguments
    if arguments[0] == "-m":
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    elif arguments[0] == "-c":
        exec(sys.argv[0], {"__name__": "__main__"})
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")
