"""Make a log of a table with a row per step: the observation, the action taken on it, and the reward that followed."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sb3_hodgeflow.data._log import Log
from sb3_hodgeflow.data._saved import DECLARATION, Declaration, as_text
from sb3_hodgeflow.data._spaces import Column, infer_actions, unbounded
from sb3_hodgeflow.data._steps import Steps, all_finite, cut_into_runs, starts_after
from sb3_hodgeflow.data._tables import names, order, patterns, tidy
from sb3_hodgeflow.data._tables.cells import FEW_LABELS, Cells, Table
from sb3_hodgeflow.data._tables.roles import Roles, flag

Values = tuple[Column, np.ndarray]


def read_table(table: Table, options: Mapping[str, Any], missing: Collection[object] = ()) -> Log:
    """:param options: the columns to use for some of the roles, in place of those that would be guessed"""
    declaration = _take_declaration(table)
    tidy.blank_out(table, missing)
    if declaration is not None:
        chosen = {name for value in options.values() if value for name in np.ravel(value).tolist()}
        declared = _declared_roles(declaration)
        options = {**{role: [n for n in found if n not in chosen] for role, found in declared.items()}, **options}
    tidy.drop_other_rows(table)
    table = tidy.widen(table)
    roles = Roles(table, options)
    starts, cuts, terminated = _line_up(table, roles)
    roles.leave_out_unusable()
    roles.advise()

    known = {column.name: column for column in declaration.columns} if declaration else {}
    found = {
        role: [_values(table, name, role, known.get(name)) for name in roles[role]]
        for role in ("observation", "action", "reward")
    }
    _line_up_outcomes(table, found, starts, cuts)
    _note_missing(table, found, terminated, starts, quiet=declaration is not None)
    has_outcome = all_finite([values for _, values in found["action"] + found["reward"]], len(starts))
    # A flag on the row of the final observation belongs to the step that led there.
    arrives = np.flatnonzero(((terminated == 1) & ~has_outcome & ~starts & ~cuts)[1:])
    if np.sum((terminated == 1) & has_outcome) < len(arrives):
        terminated[arrives] = 1

    role_names, columns = roles.to_dict(), {role: [column for column, _ in found[role]] for role in found}
    arrays = {role: [values for _, values in found.pop(role)] for role in columns}
    table.columns.clear()  # The lists now hold the only references, and each column is freed once it is copied.
    rewards = arrays["reward"][0] if arrays["reward"] else None
    steps = cut_into_runs(arrays["observation"], arrays["action"], rewards, terminated, starts, cuts)
    if not len(steps.first):
        raise ValueError(f"no row of {table.source} is a whole step. {' '.join(table.notes)}")
    observed, acted = _used_labels(columns["observation"], columns["action"], steps)
    acted, action_space = infer_actions(acted, steps.actions)
    reward = columns["reward"][0] if columns["reward"] else None
    space = unbounded((len(observed),))
    log = Log(table.source, steps, observed, acted, space, action_space, reward, role_names, tuple(table.notes))
    return log if declaration is None else _as_declared(log, declaration)


def _line_up(table: Table, roles: Roles) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Order the rows. Returns those that start an episode, those after a gap, and the termination flags."""
    patterns.find_timestamps(table, roles)
    clocks = order.read_clocks(table, roles["time"])
    patterns.find_units(table, roles, order.finest(clocks))
    episodes = order.episode_numbers(table, roles["episode"])
    rows = order.arrange(table, episodes, clocks)
    table.keep(rows)
    episodes, clocks = episodes[rows], {name: times[rows] for name, times in clocks.items()}

    terminated, truncated = (_flags(table, roles[role]) for role in ("terminated", "truncated"))
    if any("done" in name.casefold() for name in roles["terminated"]):
        terminated[truncated == 1] = 0
    ends = (terminated == 1) | (truncated == 1)
    terminated[(np.isnan(truncated) & ~ends) | np.isnan(episodes)] = np.nan
    table.note(np.isnan(episodes), "Rows without an episode are left out")
    changes = np.diff(pd.Series(episodes).ffill().fillna(-1), append=np.inf) != 0
    # After an episode's last step there may be a row with its final observation.
    is_step = np.isfinite(terminated)
    for name in roles["action"]:
        is_step &= table.columns[name].present
    has_final = ends & is_step & ~changes & ~np.roll(is_step, -1)
    if roles["episode"] or has_final.sum() > 0.5 * ends.sum():
        ends = (ends & ~has_final) | np.roll(has_final, 1)
    starts = starts_after(ends | changes)

    known = set(roles["time"])
    patterns.find_counters(table, roles, starts)
    clocks |= order.read_clocks(table, [name for name in roles["time"] if name not in known])
    restarts, cuts = order.breaks(table, roles, clocks, starts)
    return starts | restarts, cuts | np.isnan(episodes), terminated


def _flags(table: Table, columns: list[str]) -> np.ndarray:
    """1 or 0, and NaN for a missing flag. A column that is only ever ticked is false where it is empty."""
    if not columns:
        return np.zeros(len(table.rows))
    cells = table.columns[columns[0]]
    truth = cells.truth()
    if (bad := ~np.isnan(truth) & (truth != 0) & (truth != 1)).any():
        table.refuse(cells, bad, "expected true or false, or 1 or 0")
    if np.any(truth == 0) or not np.isnan(truth).any():
        return truth
    table.notes.append(f"Column {cells.name!r} is read as false where it is empty.")
    return np.nan_to_num(truth)


def _values(table: Table, name: str, role: str, declared: Column | None) -> Values:
    """The numbers, or the indices of the labels, with NaN for a bad reading."""
    cells = table.columns[name]
    if declared is not None and declared.is_text:
        spellings = {as_text(label): label for label in declared.labels}
        codes, labels = replace(cells, is_categorical=True).labels()
        return replace(declared, labels=tuple(spellings.get(label, label) for label in labels)), codes
    column = declared or Column(name, cells.unit or names.unit_of(name))
    if cells.has_word.any():
        other_mark = {".": ",", ",": r"\."}[table.decimal]
        if (bad := cells.words_matching(rf"[-+−]?[\d.,]*{other_mark}[\d.,]*\d(e[-+]?\d+)?")).any():
            table.refuse(cells, bad, f"expected {table.decimal!r} as decimal mark. Set it with --decimal or decimal=")
    if cells.is_dated or cells.holds_dates:
        return column, cells.times()
    if cells.is_numeric or (role == "reward" and cells.has_number.any()):
        is_measured = role == "observation" and declared is None
        return replace(column, labels=()), tidy.without_codes(table, cells) if is_measured else cells.numbers
    if role == "reward":
        table.refuse(cells, cells.present, f"a reward is a number. To do without, pass {flag('reward')}")
    return _labels(table, cells, column)


def _labels(table: Table, cells: Cells, column: Column) -> Values:
    codes, labels = cells.labels()
    if len(labels) > FEW_LABELS and not cells.is_categorical and cells.looks_numeric:
        table.refuse(cells, cells.has_word, "expected one number in each cell, and one unit in the whole column")
    if cells.is_prose:
        table.refuse(cells, cells.has_word, f"free text is no signal. Leave it out with {flag('ignore', cells.name)}")
    if cells.words.categories.str.lower().has_duplicates:
        table.notes.append(f"Labels in column {cells.name!r} that differ only in letter case are read as the same.")
    if cells.has_number.any() and not cells.is_categorical:
        table.notes.append(
            f"Column {cells.name!r} mixes numbers and words, and all are read as labels. "
            "If a word stands for a bad reading, name it with --missing or missing=."
        )
    counts = pd.Series(codes).value_counts()
    if len(labels) <= FEW_LABELS and len(rare := counts.index[counts <= 2]) and counts.max() > 2:
        table.notes.append(
            f"Column {cells.name!r} has the label {labels[int(rare[0])]!r} only once or twice (row "
            f"{table.rows[np.argmax(codes == rare[0])]}). It is read as a value of its own: check its spelling."
        )
    return replace(column, labels=tuple(labels), categorical=True), codes


def _line_up_outcomes(table: Table, found: dict[str, list[Values]], starts: np.ndarray, cuts: np.ndarray) -> None:
    """Move actions and rewards up a row if each is on the row that it led to, as their empty first cells show."""
    n = len(starts)
    seen = all_finite([values for _, values in found["observation"]], n)
    acts, paid = (all_finite([values for _, values in found[role]], n) for role in ("action", "reward"))
    # With nothing else to mark episodes, a row without an action and then one without a reward do.
    if starts.sum() == 1 and not paid[0]:
        starts[1:] |= (seen & paid & ~acts)[:-1] & (seen & acts & ~paid)[1:]
    first, last = starts & seen & ~np.roll(starts, -1), np.roll(starts, -1) & seen & ~starts
    for role, present in (("action", acts), ("reward", paid)):
        if not found[role] or not first.any() or not last.any() or present[last].mean() < 0.8:
            continue
        is_late = np.mean(~present[first]) >= 0.8 and np.mean(present[~starts & seen]) > 0.5
        if role == "reward" and np.mean(~acts[last]) >= 0.8 and not np.nan_to_num(found[role][0][1][first]).any():
            is_late = True  # The first reward is a placeholder, and the last comes with no action.
        for column, values in found[role] if is_late else ():
            values[:] = np.where(np.roll(starts | cuts, -1), np.nan, np.roll(values, -1))
            table.notes.append(
                f"Column {column.name!r} is moved up a row: each episode starts without a value and ends with one, "
                f"so each {role} is on the row that it led to."
            )


def _note_missing(
    table: Table, found: dict[str, list[Values]], terminated: np.ndarray, starts: np.ndarray, quiet: bool
) -> None:
    n = len(starts)
    seen = all_finite([values for _, values in found["observation"]], n)
    outcomes = [np.isfinite(values) for _, values in found["action"] + found["reward"]]
    is_final = (
        np.roll(starts, -1) & ~starts & seen & ~(np.any(outcomes, axis=0) if outcomes else np.isfinite(terminated))
    )
    if starts.sum() == 1 and outcomes:  # Then such rows may be all that parts the episodes.
        is_final = seen & ~np.any(outcomes, axis=0) & (len(outcomes) > 1 or is_final)
    if not quiet:
        table.note(is_final, "Rows with only an observation are read as the end of the step before")
    bad, counts, words = np.isnan(terminated) & ~is_final, {}, set()
    for role, columns in found.items():
        for column, values in columns:
            lacks, cells = ~np.isfinite(values) & ~is_final, table.columns[column.name]
            if role != "observation" and np.sum(lacks & seen) > max(0.8 * seen.sum(), 2):
                raise ValueError(
                    f"{table.source}: the {role}, column {column.name!r}, is missing in {lacks.sum():,} of {n:,} rows, "
                    f"and nothing is filled in. Give it in every row, or do without it: pass --ignore {column.name!r}"
                )
            if lacks.any():
                bad, counts[column.name] = bad | lacks, lacks.sum()
                words |= set(cells.words[lacks & cells.has_word][:1000])
    where = ", ".join(f"{count:,} in {name!r}" for name, count in [*counts.items()][:8])
    spelt = f", as {', '.join(repr(word[:30]) for word in sorted(words)[:8])}" if words else ""
    table.note(
        bad,
        f"Rows with a missing or bad reading are left out{where and ': '}{where}{spelt}",
        "No step or history is taken across them, and nothing is filled in.",
    )


def _used_labels(observed: list[Column], acted: list[Column], steps: Steps) -> tuple[tuple[Column, ...], ...]:
    """Forget the labels that only dropped rows had, and number the others in alphabetical order."""
    for columns, matrices in ((observed, (steps.observations, steps.final)), (acted, (steps.actions,))):
        for i, column in enumerate(columns):
            if column.is_text:
                used = np.unique(np.concatenate([matrix[:, i] for matrix in matrices]))
                labels = [column.labels[int(code)] for code in used[np.isfinite(used)]]
                labels.sort(key=str.casefold)
                number = {label: code for code, label in enumerate(labels)}
                renumbered = np.array([*(number.get(label, np.nan) for label in column.labels), np.nan])
                for matrix in matrices:
                    matrix[:, i] = renumbered[np.nan_to_num(matrix[:, i], nan=-1).astype(int)]
                columns[i] = replace(column, labels=tuple(labels))
    return tuple(observed), tuple(acted)


def _take_declaration(table: Table) -> Declaration | None:
    """What ``Log.to_csv`` noted, if the table still has the columns that it wrote."""
    if (cells := table.columns.pop(DECLARATION, None)) is None:
        return None
    try:
        (text,) = cells.words.categories
        declaration = Declaration.from_json(text)
    except (ValueError, TypeError, LookupError, AssertionError) as error:
        table.notes.append(f"Column {DECLARATION!r} cannot be read ({error}), so roles and spaces are guessed.")
        return None
    written = {" ".join(as_text(column.name).split()): column.name for column in declaration.columns}
    restored = {written.get(name, name): cells for name, cells in table.columns.items()}
    table.columns = {name: replace(cells, name=name) for name, cells in restored.items()}
    if set(restored) == {*written.values(), *declaration.bookkeeping.values()}:
        return declaration
    table.notes.append("The columns have changed since the log was written, so their roles and spaces are guessed.")
    return None


def _declared_roles(declaration: Declaration) -> dict[str, list[str]]:
    return {
        "observation": [column.name for column in declaration.observations],
        "action": [column.name for column in declaration.actions],
        "reward": [declaration.reward.name] if declaration.reward else [],
        "time": [],
        **{role: [name] for role, name in declaration.bookkeeping.items()},
    }


def _as_declared(log: Log, declaration: Declaration) -> Log:
    """Give the log back its spaces, unless its roles or values were changed so that they no longer fit."""
    found, declared = log.observation_columns + log.action_columns, declaration.observations + declaration.actions
    problem = "other roles were given"
    if [c.name for c in found] == [c.name for c in declared] and len(log.action_columns) == len(declaration.actions):
        if declaration.action_space is None or any(column.labels for column in declared):
            return replace(log, observation_space=declaration.observation_space)  # The rest was inferred then too.
        try:
            fitted = log.with_spaces(declaration.observation_space, declaration.action_space)
            return replace(fitted, observation_columns=declaration.observations, action_columns=declaration.actions)
        except ValueError as error:
            problem = str(error)
    return replace(log, warnings=(*log.warnings, f"The spaces that the log was written with are not used: {problem}."))
