"""Atomic saves, and the checks that come before a saved model is unpickled."""

import difflib
import inspect
import io
import json
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stable_baselines3.common.save_util import open_path

from sb3_hodgeflow._files import atomic_write

MODEL_FORMAT = 1

PathOrFile = str | Path | io.BufferedIOBase


@contextmanager
def open_for_saving(path: PathOrFile, suffix: str) -> Iterator[io.BufferedIOBase]:
    """Open as SB3 does, adding ``suffix`` to a name that has none, but replace an earlier file only at the end."""
    if not isinstance(path, (str, Path)):
        yield path
        return
    if not Path(path).suffix or Path(path).is_dir():
        path = f"{Path(path)}.{suffix}"
    with atomic_write(path) as file:
        yield file


def read_header(path: PathOrFile) -> dict[str, Any]:
    """The attributes of a saved model, with the pickled ones left encoded."""
    file = open_path(path, "r", suffix="zip")
    start = file.tell()
    try:
        with zipfile.ZipFile(file) as archive:
            return json.loads(archive.read("data"))
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise ValueError(f"{path} is not a saved model, or is damaged ({error})") from error
    finally:
        if isinstance(path, (str, Path)):
            file.close()
        else:
            file.seek(start)


def check_header(header: dict[str, Any], algorithm: str) -> None:
    saved_by, version = header.get("hodgeflow_algorithm"), header.get("hodgeflow_format_version")
    if saved_by is None or not isinstance(version, int):
        raise ValueError(
            f"{algorithm} cannot load this file: it was saved by an algorithm outside sb3_hodgeflow. "
            "Load it with the class that saved it"
        )
    if version > MODEL_FORMAT:
        raise ValueError(f"The model has format version {version}, newer than {MODEL_FORMAT}: upgrade sb3-hodgeflow")
    if saved_by != algorithm:
        raise ValueError(f"{algorithm} cannot load this file: it was saved by {saved_by}. Use {saved_by}.load()")


def check_overrides(names: Iterable[str], header: dict[str, Any], cls: type) -> None:
    """SB3 turns any keyword of ``load`` into an attribute, so a misspelt one would do nothing."""
    known = {*header, *inspect.signature(cls).parameters, "stats_window_size"} - {"policy", "args", "kwargs"}
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"See the arguments of {cls.__name__}"
            raise ValueError(f"{cls.__name__}.load() has no setting {name!r} to override. {hint}")
