"""The folder of one job. ``job.json`` says which job that is, and how far it has come."""

import ast
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from sb3_hodgeflow import _user_code
from sb3_hodgeflow._files import atomic_write
from sb3_hodgeflow.plant import Log

FORMAT_VERSION = 1
MODEL, CONTROLLER, REPORT, CHECKPOINT, RECORD = (
    "model.zip",
    "controller.py",
    "report.html",
    "checkpoint.zip",
    "job.json",
)
RESULTS = (MODEL, CONTROLLER, REPORT)


def code_digest(reference: str | None) -> str | None:
    """Of the module of a ``MODULE:NAME``, without its comments and layout."""
    file = getattr(_user_code.module_of(reference), "__file__", None) if reference and ":" in reference else None
    if file is None or not file.endswith(".py"):
        return None
    return hashlib.sha256(ast.unparse(ast.parse(Path(file).read_bytes())).encode()).hexdigest()[:12]


def log_digest(log: Log | None) -> str | None:
    """Of a log as it was read, whatever its file is called."""
    if log is None:
        return None
    digest = hashlib.sha256(ascii([log.observation_columns, log.action_columns]).encode())
    for array in log.steps:
        digest.update(b"" if array is None else np.asarray(array).tobytes())
    return digest.hexdigest()[:12]


@contextmanager
def claim(folder: Path, identity: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Keep other processes out, and give the job's record so far.

    :raises ValueError: if the folder holds the work of anything but this job
    """
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"--out {folder} is a file: give the name of a folder")
    identity = json.loads(json.dumps(identity, default=repr))
    _read_record(folder, identity)  # A refusal leaves no trace.
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise OSError(f"another command is writing to {folder}: wait for it, or use another --out") from None
    with lock:
        yield _read_record(folder, identity)


def write_record(folder: Path, record: dict[str, Any]) -> None:
    with atomic_write(folder / RECORD) as file:
        file.write(json.dumps(record, indent=1).encode())


def _read_record(folder: Path, identity: dict[str, Any]) -> dict[str, Any]:
    new = {"format_version": FORMAT_VERSION, "job": identity}
    work = [name for name in (*RESULTS, CHECKPOINT) if (folder / name).exists()]
    if not (folder / RECORD).exists():
        if work:
            raise ValueError(f"{folder} holds a {work[0]} that this command did not write: use another --out")
        return new
    try:
        record = json.loads((folder / RECORD).read_bytes())
        version, earlier = int(record["format_version"]), dict(record["job"])
    except (ValueError, LookupError, TypeError):
        raise ValueError(f"{folder / RECORD} is damaged, or is not this command's: use another --out") from None
    if version > FORMAT_VERSION:
        raise ValueError(f"{folder} has format version {version}, newer than {FORMAT_VERSION}: upgrade sb3-hodgeflow")
    if earlier == identity:
        return record
    if not work:
        return new
    name = next(name for name in (*identity, *earlier) if identity.get(name) != earlier.get(name))
    raise ValueError(
        f"{folder} holds a different job: its {name} is {earlier.get(name)}, and this one's is {identity.get(name)}. "
        "Use another --out, or delete the folder"
    )
