"""What ``diagnose`` returns."""

import os

from rich.console import RenderableType

from sb3_hodgeflow._files import atomic_write
from sb3_hodgeflow.diagnostics._result import Result, Signal
from sb3_hodgeflow.diagnostics._terminal import plain_summary, summary

__all__ = ["Report", "Signal"]  # Pickled reports look for both here.


class Report(Result):
    """The result of :func:`diagnose`, with the fields of :class:`Result`. ``print(report)`` gives a summary."""

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained page, with plots of the share against history length and by signal."""
        from sb3_hodgeflow.diagnostics._page import render  # Matplotlib is slow to import.

        page = render(self).encode()
        with atomic_write(path) as file:
            file.write(page)

    def __rich__(self) -> RenderableType:
        return summary(self)

    def __str__(self) -> str:
        return plain_summary(self)
