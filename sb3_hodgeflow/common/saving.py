"""Atomic saves, and the checks that come before a saved model is unpickled."""

import difflib
import inspect
import io
import json
import os
import pickle
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.save_util import open_path

from sb3_hodgeflow._files import atomic_write

MODEL_FORMAT = 2
_POLICY_ARGUMENTS = ("net_arch", "activation_fn", "layer_norm", "dueling", "lstm_hidden_size")

PathOrFile = str | Path | io.BufferedIOBase


def with_suffix(path: str | os.PathLike[str], suffix: str) -> Path:
    """As SB3 names a file: ``suffix`` is added to a name that has none."""
    return Path(f"{Path(path)}.{suffix}") if not Path(path).suffix or Path(path).is_dir() else Path(path)


@contextmanager
def open_for_saving(path: PathOrFile, suffix: str) -> Iterator[io.BufferedIOBase]:
    """Open as SB3 does, but replace an earlier file only at the end."""
    if not isinstance(path, (str, Path)):
        yield path
        return
    with atomic_write(with_suffix(path, suffix)) as file:
        yield file


@contextmanager
def open_member(path: PathOrFile, name: str) -> Iterator[Any]:
    """One file inside a saved model, or ``None`` if it has none of that name."""
    file = open_path(path, "r", suffix="zip")
    start = file.tell()
    try:
        with zipfile.ZipFile(file) as archive:
            if name in archive.namelist():
                with io.BufferedReader(archive.open(name)) as member:  # type: ignore[type-var]
                    yield member
                    member.read()  # Its checksum is tested at its end.
            else:
                yield None
    except zipfile.BadZipFile as error:
        raise ValueError(f"{path} is not a saved model, or is damaged ({error})") from error
    finally:
        if isinstance(path, (str, Path)):
            file.close()
        else:
            file.seek(start)


def read_header(path: PathOrFile) -> dict[str, Any]:
    """The attributes of a saved model, with the pickled ones left encoded."""
    with open_member(path, "data") as member:
        try:
            return json.loads(member.read() if member else "")
        except ValueError as error:
            raise ValueError(f"{path} is not a saved model, or is damaged ({error})") from error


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


def numpy_scalars_allowed() -> AbstractContextManager[None]:
    """Lets PyTorch read an optimiser's state that holds NumPy numbers, from a schedule or from ``optimizer_kwargs``."""
    rebuild = np.float64(0).__reduce__()[0]
    kinds = [np.dtype, *{type(np.dtype(code)) for code in "?efdbhilq"}]
    wanted: list[Any] = [*((rebuild, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")), *kinds]
    return th.serialization.safe_globals([item for item in wanted if item not in th.serialization.get_safe_globals()])


def read_pickle(path: PathOrFile) -> Any:
    file = open_path(path, "r", suffix="pkl")
    try:
        return pickle.load(file)
    except (pickle.UnpicklingError, EOFError, ValueError, IndexError, KeyError, OverflowError) as error:
        raise ValueError(f"{path} is damaged, or is not a replay buffer ({error}). Save it again") from error
    finally:
        if isinstance(path, (str, Path)):
            file.close()


def constructor_arguments(cls: type) -> set[str]:
    """The keywords that ``cls`` takes, including those that it passes on to its bases."""
    names: set[str] = set()
    for kind in cls.__mro__:
        if "__init__" in vars(kind):
            parameters = list(inspect.signature(vars(kind)["__init__"]).parameters.values())[1:]
            names |= {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
            if parameters and parameters[-1].kind is not inspect.Parameter.VAR_KEYWORD:
                break
    return names


def describe_unknown(names: Iterable[str], known: set[str], cls: type) -> str | None:
    """The first of ``names`` that is not known, with the nearest that is."""
    for name in names:
        if name in _POLICY_ARGUMENTS and name not in known:
            return f"{name!r}. Pass it in policy_kwargs"
        if name not in known:
            close = difflib.get_close_matches(name, sorted(known), n=1)
            return f"{name!r}. " + (f"Did you mean {close[0]!r}?" if close else f"See the arguments of {cls.__name__}")
    return None
