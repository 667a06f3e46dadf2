"""Find the table in a CSV file: its separator, its header and its decimal mark."""

import csv
import io
import math
import re
from collections import Counter
from itertools import islice
from pathlib import Path

import charset_normalizer
import pandas as pd

from sb3_hodgeflow._checks import check_choice
from sb3_hodgeflow.diagnostics._trajectories import MAX_CELLS, check_size

MAX_BYTES = 25 * MAX_CELLS
_SEPARATORS = ("\t", ";", "|", ",", " ")  # A comma may be a decimal mark, and a space part of a name.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # Trying every encoding takes minutes on a large file.
_SAMPLE_ROWS = 500
_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_FRACTION = {mark: re.compile(rf"[-+−]?[\d.,' \u00a0\u202f]*\{mark}\d+([eE][-+]?\d+)?") for mark in ".,"}
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}([.,]\d{3})+")


def read_csv(path: Path, separator: str | None, decimal: str | None) -> tuple[pd.DataFrame, str]:
    """Return the table, indexed by the row numbers that a spreadsheet would show, and its decimal mark."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is too large: the limit is {MAX_CELLS:,} cells and {MAX_BYTES / 1e9:g} GB")
    if separator is not None and len(separator := separator.replace("\\t", "\t")) != 1:
        raise ValueError(f"separator must be one character, got {separator!r}")
    # The first encoding that decodes wins. The library's ranking is for prose, and takes "−1.5" for garbled text.
    matches = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=math.inf)
    decoded = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if decoded is None or "\0" in (text := str(decoded)):
        raise ValueError(f"{path} is neither text nor an .npz file: save it as CSV in UTF-8, or pass a DataFrame")
    try:
        return _parse(path.name, text, separator, decimal)
    except (csv.Error, pd.errors.ParserError) as error:
        raise ValueError(f"{path.name} is not a table with the same columns in every row: {error}") from error


def _parse(name: str, text: str, separator: str | None, decimal: str | None) -> tuple[pd.DataFrame, str]:
    separator, rows, header = _find_table(name, text[:4_000_000], separator)
    names = [*rows[header]]
    if names[0] == "#" and separator == " ":  # numpy.savetxt starts its header with "# ".
        del names[0]
    names[0] = names[0].removeprefix("# ")
    check_size(name, max(text.count("\n"), text.count("\r")) - header - 1, len(names))
    decimal = check_choice("decimal", decimal or _decimal_mark(name, separator, rows, header), ".,")
    # One spare column takes a separator at the end of each row. pandas refuses rows that are longer still.
    spare = max(len(names) + 1, *map(len, rows[header:]))
    frame = pd.read_csv(
        io.BytesIO(text.encode()),
        sep=separator,
        decimal=decimal,
        names=range(spare),
        index_col=False,
        skiprows=header + 1,
        skipinitialspace=True,
        skip_blank_lines=False,
        keep_default_na=False,  # "None" can be the name of an action.
        na_values=[""],
        low_memory=False,
    )
    frame.index += header + 2
    frame = frame.dropna(how="all")
    extra = frame.iloc[:, len(names) :].dropna(how="all")
    if len(extra):
        raise ValueError(
            f"row {extra.index[0]} of {name} has more cells than the header has names ({len(names)}). "
            f"If {separator!r} is also the decimal mark, save the file with another separator"
        )
    return frame.iloc[:, : len(names)].set_axis(names, axis=1), decimal


def _find_table(name: str, sample: str, separator: str | None) -> tuple[str, list[list[str]], int]:
    """The separator, the first rows, and which of them is the header."""

    def split(candidate: str) -> list[list[str]]:
        reader = csv.reader(io.StringIO(sample, newline=""), delimiter=candidate, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in islice(reader, _SAMPLE_ROWS)]

    if not sample.strip():
        raise ValueError(f"{name} is empty")
    candidates = [separator] if separator else [c for c in _SEPARATORS if _usual_width(split(c)) > 1]
    for candidate in candidates:
        rows = split(candidate)
        if (header := _find_header(rows)) is not None:
            return candidate, rows, header
    # What is left is a single column, whose numbers may have decimal commas.
    rows = split(";")
    if not separator and (header := _find_header(rows)) is not None:
        cells = [row[0] for row in rows[header + 1 :] if row]
        if not candidates or all(cell.count(",") <= 1 and "." not in cell and " " not in cell for cell in cells):
            return ";", rows, header
    raise ValueError(f"{name} has no header: add a first row that names every column, such as x,v,action,reward")


def _usual_width(rows: list[list[str]]) -> int:
    widths = Counter(sum(map(bool, row)) for row in rows if any(row))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _find_header(rows: list[list[str]]) -> int | None:
    """The fullest of the rows above the data. Titles have fewer cells, and data has numbers where the rest has."""
    width, filled = _usual_width(rows), [row for row in rows if any(row)]
    if not filled:
        return None
    tail = filled[max(len(filled) // 2, 1) :]
    numbers = Counter(i for row in tail for i, cell in enumerate(row) if _NUMBER.fullmatch(cell))
    numeric = [i for i, count in numbers.items() if count > len(tail) / 2]

    def is_data(row: list[str]) -> bool:
        cells = [row[i] for i in numeric if i < len(row) and row[i]]
        numbered = [cell for cell in row if cell] == [str(i) for i in range(sum(map(bool, row)))]  # pandas' names
        return bool(cells) and all(map(_NUMBER.fullmatch, cells)) and not numbered and len(row) >= width

    end = next((i for i, row in enumerate(rows) if is_data(row)), len(rows))
    # The column of a saved DataFrame's index has no name.
    sizes = [sum(map(bool, row)) + (len(row) > 1 and not row[0] and any(row)) for row in rows[:end]]
    return next((i for i, size in enumerate(sizes) if size >= width), None)


def _decimal_mark(name: str, separator: str, rows: list[list[str]], header: int) -> str:
    """The mark in the numbers that show it. ``1,234`` does not: its comma may group thousands."""
    cells = [cell for row in rows[header + 1 :] for cell in row]
    marked = {mark: [cell for cell in cells if pattern.fullmatch(cell)] for mark, pattern in _FRACTION.items()}
    clear = {
        mark: sum(cell.count(mark) == 1 and not _GROUPED.fullmatch(cell) for cell in found)
        for mark, found in marked.items()
    }
    if any(clear.values()):
        return max(clear, key=lambda mark: clear[mark])
    unclear = [cell for cell in marked[","] + (marked["."] if separator == ";" else []) if _GROUPED.fullmatch(cell)]
    if unclear:
        raise ValueError(
            f"{unclear[0]!r} in {name} is ambiguous: its mark may start decimals or group thousands. "
            "Give the decimal mark, with --decimal or decimal="
        )
    return "."
