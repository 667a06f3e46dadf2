"""Build the file, check it against the model, and only then put it in place."""

import os
import re
from pathlib import Path
from typing import Any

from sb3_hodgeflow._files import atomic_write
from sb3_hodgeflow.export import _python
from sb3_hodgeflow.export._check import check
from sb3_hodgeflow.export._interface import Interface


def export(model: Any, path: str | os.PathLike[str]) -> None:
    """Write ``model`` as a ``.py`` or an ``.onnx`` file. If that fails, an earlier file stays as it was."""
    path = Path(path)
    if path.suffix.lower() == ".py":
        _refuse_to_overwrite_code(path)
        kind: Any = _python
    elif path.suffix.lower() == ".onnx":
        from sb3_hodgeflow.export import _onnx as kind  # type: ignore[no-redef]
    else:
        raise ValueError(f"Cannot export to {str(path)!r}: the name must end in .py or .onnx")
    interface = Interface.of(model)
    content = kind.build(model, interface)
    check(model, interface, kind.open_controller(content, interface))
    with atomic_write(path) as file:
        file.write(content)


def _refuse_to_overwrite_code(path: Path) -> None:
    """A plant's source and its controller easily get the same name."""
    text = path.read_text("utf-8", errors="replace") if path.is_file() else ""
    if re.search(r"^(import|from|def|class) ", text, re.MULTILINE) and _python.SIGNATURE not in text[:200]:
        raise FileExistsError(f"{path} holds Python code that is no exported controller: export to another name")
