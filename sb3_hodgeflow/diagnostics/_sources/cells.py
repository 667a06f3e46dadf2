"""Read the cells of one column as numbers, labels, flags or times. Errors name the row and the column."""

import re
import warnings
from typing import NoReturn

import numpy as np
import pandas as pd
from pandas.api import types

_MISSING = ["", "nan", "na", "n/a", "#n/a", "null", "<na>", "nat", "?"]
_TRUE = ["true", "t", "yes", "y", "1", "1.0", "wahr", "vrai", "verdadero"]
_FALSE = ["false", "f", "no", "n", "0", "0.0", "falsch", "faux", "falso"]
_DATE_OR_TIME = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ T].*)?|\d{1,2}:\d{2}(:\d{2}([.,]\d+)?)?"
_FEW_LABELS = 16


class Cells:
    """One column. ``decimal`` is the decimal mark of any numbers that it holds as text."""

    def __init__(self, source: str, name: str, values: pd.Series, decimal: str) -> None:
        self.source, self.name, self._values, self._decimal = source, name, values, decimal
        self._is_numeric = types.is_numeric_dtype(values)

    def _refuse(self, bad: np.ndarray, problem: str) -> NoReturn:
        first, count = int(np.argmax(bad)), int(np.sum(bad))
        value = self._values.iloc[first]
        shown = "is empty or NaN" if pd.isna(value) is True else f"holds {str(value)[:60]!r}"
        more = f" ({count - 1:,} more in this column)" if count > 1 else ""
        raise ValueError(
            f"{self.source}: row {self._values.index[first]}, column {self.name!r} {shown}{more}: {problem}"
        )

    def _text(self) -> pd.Series:
        return self._values.astype(str).fillna("").str.normalize("NFKC").str.strip()

    def _parse(self) -> np.ndarray:
        """The numbers, with NaN for anything else."""
        if self._is_numeric:
            return self._values.to_numpy(float, na_value=np.nan)
        text, mark = self._text().str.replace("−", "-"), self._decimal
        groups = "[" + {".": ",", ",": "."}[mark] + "' ]"
        grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({groups}\d{{3}})+({re.escape(mark)}\d*)?")
        text = text.mask(grouped, text[grouped].str.replace(groups, "", regex=True))
        if mark == ",":
            text = text.mask(text.str.contains(".", regex=False), "").str.replace(",", ".")
        return pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan)

    def _require_present(self) -> None:
        missing = self._values.isna() if self._is_numeric else self._text().str.casefold().isin(_MISSING)
        if missing.any():
            self._refuse(missing.to_numpy(), "a missing value. Fill it in, or leave out the column or its episode")

    def numbers(self) -> np.ndarray:
        self._require_present()
        numbers = self._parse()
        if not np.isfinite(numbers).all():
            self._refuse(~np.isfinite(numbers), f"expected a finite number, with {self._decimal!r} as decimal mark")
        return numbers

    def identifiers(self) -> np.ndarray:
        """A code for each distinct value."""
        self._require_present()
        return pd.factorize(self._values if self._is_numeric else self._text())[0]

    def numbers_or_labels(self, notes: list[str]) -> tuple[np.ndarray, bool]:
        """The values, and whether they are codes for labels."""
        if isinstance(self._values.dtype, pd.CategoricalDtype):
            return self.identifiers(), True
        if self._is_numeric or np.mean(~np.isnan(self._parse())) > 0.5:
            return self.numbers(), False
        self._require_present()
        text = self._text()
        codes, labels = pd.factorize(text.str.casefold())
        if len(labels) < text.nunique():
            notes.append(f"Labels in column {self.name!r} that differ only in letter case are read as the same.")
        rare = np.bincount(codes)[codes] <= 2
        if len(labels) <= _FEW_LABELS and rare.any():
            notes.append(
                f"Column {self.name!r} has the label {text[rare].iloc[0]!r} only once or twice (row "
                f"{text.index[rare][0]}). It is read as a value of its own: check that it is not a misspelling."
            )
        if len(labels) > _FEW_LABELS:
            everything = np.ones(len(text), bool)
            if labels.str.match(r"[-+−(\[$€£\s]*\.?\d").mean() > 0.5:
                self._refuse(
                    np.isnan(self._parse()), "expected one plain number in each cell, without units or brackets"
                )
            if len(labels) > len(text) / 4:
                self._refuse(
                    everything, "free text cannot be predicted. Leave the column out, with --ignore or columns="
                )
        return codes, True

    def flags(self) -> np.ndarray:
        self._require_present()
        values = self._parse()
        if not self._is_numeric:
            text = self._text().str.casefold()
            values = np.where(text.isin(_TRUE), 1.0, np.where(text.isin(_FALSE), 0.0, values))
        if not np.isin(values, (0, 1)).all():
            self._refuse(~np.isin(values, (0, 1)), "expected true or false, or 1 or 0")
        return values == 1

    def holds_dates(self) -> bool:
        if self._values.dtype.kind in "mM":
            return True
        head = self._values.head(50).astype(str).str.strip()
        return not self._is_numeric and head.str.fullmatch(_DATE_OR_TIME).mean() > 0.5

    def rises(self) -> bool:
        steps = np.diff(self._parse())
        # A clock rises evenly, or else it hardly ever falls.
        return bool(
            len(steps) and (np.mean(steps > 0) > 0.98 or np.isclose(steps, np.abs(np.median(steps))).mean() > 0.6)
        )

    def times(self) -> np.ndarray | None:
        """Numbers, or seconds for dates, with NaN for a cell that is neither. None if the column cannot be read."""
        if self._values.dtype.kind == "m":
            return self._values.dt.total_seconds().to_numpy(float)
        if not self.holds_dates():
            numbers = self._parse()
            return numbers if np.isfinite(numbers).mean() > 0.5 else None
        readings = []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # pandas comments on each format that it infers.
            for options in ({"format": "ISO8601"}, {"dayfirst": False}, {"dayfirst": True}):
                dates = pd.to_datetime(self._values, errors="coerce", utc=True, **options)
                readings.append((dates - dates.min()).dt.total_seconds().to_numpy(float))
                steps = np.diff(readings[-1])
                if np.isfinite(steps).all() and np.all(np.abs(steps) < 20 * 86400):  # A swapped month jumps by weeks.
                    break
        return min(readings, key=lambda seconds: (np.isnan(seconds).sum(), np.nansum(np.abs(np.diff(seconds)))))
