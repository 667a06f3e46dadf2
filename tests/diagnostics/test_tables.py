"""CSV files and DataFrames."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_hodgeflow import diagnose
from sb3_hodgeflow.diagnostics._sources.csv_file import read_csv
from sb3_hodgeflow.diagnostics._sources.table import read_table

CLEAN = """episode,step,höhe,action,reward,done
0,0,0.5,left,-1.25,False
0,1,1500.75,None,0.0,False
0,2,-2.0,left,3.0,True
1,0,4.0,None,1.0,False
1,1,5.5,left,2.0,False
"""
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED_AS = {
    "clean": CLEAN.encode(),
    "semicolons": EUROPEAN.encode(),
    "thousands": EUROPEAN.replace("1500,75", "1.500,75").encode(),
    "quoted decimal commas": "\n".join('"' + row.replace(";", '","') + '"' for row in EUROPEAN.split()).encode(),
    "tabs, UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "BOM, CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows": EUROPEAN.encode("cp1252"),
    "spaces": CLEAN.replace(",", ", ").encode(),
    "title": ("Tank 3, morning run\n\n" + CLEAN).encode(),
    "padded title": ("Tank 3;;;;;\nRate;50;;;;\n;;;;;\n" + EUROPEAN).encode(),
    "blank rows": CLEAN.replace("\n0,1", "\n\n,,,,,\n0,1").encode(),
    "trailing separators": CLEAN.replace("e\n", "e,\n").replace("done,", "done").encode(),
    "savetxt": ("# " + CLEAN.replace(",", " ")).encode(),
    "upper case": CLEAN.replace("episode,step", "Episode,STEP").replace("False", "FALSE").encode(),
}


def read(tmp_path, content, columns=None, decimal=None):
    path = tmp_path / "log.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    frame, decimal = read_csv(path, None, decimal)
    return read_table(frame, "log.csv", columns or {}, decimal)


def test_typographic_minus_signs_in_utf_8(tmp_path):
    data = read(tmp_path, "x,action\n" + "−1.2654,hold\n0.6404,open\n" * 40)
    assert data.observations[0].values.tolist() == [-1.2654, 0.6404] * 40


def roles(columns=None, **data):
    return read_table(pd.DataFrame(data), "log", columns or {}).roles


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_of_a_file_reads_the_same(tmp_path, form):
    data = read(tmp_path, SAVED_AS[form])
    (height,), (action,) = data.observations, data.actions
    assert height.name == "höhe"
    np.testing.assert_array_equal(height.values, [0.5, 1500.75, -2, 4, 5.5])
    np.testing.assert_array_equal(height.following, [1500.75, -2, np.nan, 5.5, np.nan])
    np.testing.assert_array_equal(action.values, [0, 1, 0, 1, 0])
    np.testing.assert_array_equal(data.rewards, [-1.25, 0, 3, 1, 2])
    np.testing.assert_array_equal(data.terminated, [0, 0, 1, 0, 0])
    np.testing.assert_array_equal(data.first, [1, 0, 0, 1, 0])


@given(
    values=st.lists(st.floats(-1e12, 1e12), min_size=2, max_size=8),
    dialect=st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("|", ".")]),
    index=st.booleans(),
)
def test_numbers_survive_a_round_trip(tmp_path_factory, values, dialect, index):
    text = pd.DataFrame({"x": values, "y": 0.5}).to_csv(sep=dialect[0], decimal=dialect[1], index=index)
    x, _ = read(tmp_path_factory.mktemp("csv"), text).observations
    assert x.values.tolist() == pytest.approx(values)


@pytest.mark.parametrize("content", ["x\n0.5\n1.5\n", "x\n0,5\n1,5\n", "Tank level\n0.5\n1.5\n", "0\n0.5\n1.5\n"])
def test_a_single_column(tmp_path, content):
    assert read(tmp_path, content).observations[0].values.tolist() == [0.5, 1.5]


def test_text_actions_give_the_same_report_as_numbers(tmp_path, plant):
    log = plant(delay=2, episodes=6)
    log.assign(action=log["action"].map({0: "shut", 1: "open"})).to_csv(tmp_path / "log.csv", sep=";", decimal=",")
    report = diagnose(tmp_path / "log.csv", seed=0)
    assert report.history == 2
    assert report.signals == diagnose(log, seed=0).signals


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("-2.0", ""), "row 4, column 'höhe' is empty"),
        ("Title\n\n" + CLEAN.replace("-2.0", "inf"), "row 6, column 'höhe' holds 'inf'"),
        (CLEAN.replace("0.5", "#DIV/0!"), "row 2, column 'höhe' holds '#DIV/0!'"),
        (CLEAN.replace("3.0", "NaN"), "row 4, column 'reward' holds 'NaN'"),
        (CLEAN.replace("0,2,-2.0,left", "0,2,-2.0,"), "row 4, column 'action' is empty"),
        (CLEAN.replace("True", "maybe"), "row 4, column 'done' holds 'maybe'"),
        (EUROPEAN.replace("5,5", "5.5"), "row 6, column 'höhe' holds '5.5'"),
        (CLEAN.replace("5.5", "5,5"), "row 6 of log.csv has more cells"),
        (CLEAN.replace("step", "höhe"), "two columns named 'höhe'"),
        ("x\ty\n1,234\t5\n987\t6\n", "'1,234' in log.csv is ambiguous"),
        ("1.5,2.5\n3.5,4.5\n", "no header"),
        ("1,2,3\n4,5,6\n", "no header"),
        ("x,action\n", "no rows"),
        ("action,reward\n1,2\n", "left to be the observation"),
        ("x,y\n" + "".join(f"{i} m,1\n" for i in range(30)), "without units"),
        ("x,note\n" + "".join(f"1,remark {i}\n" for i in range(30)), "free text"),
        ("", "is empty"),
        (b"PK\x03\x04\x00\x00\xff\xfe\x00\x01" * 20, "neither text"),
    ],
    ids=range(18),
)
def test_bad_files_name_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


def test_the_decimal_option_settles_an_ambiguous_number(tmp_path):
    content = "x\ty\n1,234\t5\n987\t6\n"
    assert read(tmp_path, content, decimal=",").observations[0].values.tolist() == [1.234, 987]
    assert read(tmp_path, content, decimal=".").observations[0].values.tolist() == [1234, 987]


def test_the_size_limit_is_checked_before_parsing(tmp_path):
    with pytest.raises(ValueError, match="limit is 50,000,000 cells"):
        read(tmp_path, ",".join(f"x{i}" for i in range(1000)) + "\n" + ("1," * 999 + "1\n") * 600 + "1\n" * 50_000)


def test_default_roles():
    rising, other = [0, 1, 2, 3], [3.0, 1.0, 2.0, 0.5]
    columns = {"Time (s)": rising, "T": other, "t": rising, "time_left": other, "x": other, "next_x": other}
    flags = {"Terminated": [0, 0, 0, 1], "DONE": [0, 1, 0, 1]}
    assert roles(**columns, Action_1=other, action2=other, **flags, when=["2024-01-05 10:00"] * 4) == {
        "observation": ["T", "time_left", "x"],
        "action": ["Action_1", "action2"],
        "terminated": ["Terminated"],
        "truncated": ["DONE"],
        "time": ["Time (s)", "t", "when"],
        "ignore": ["next_x"],
    }


def test_options_override_the_roles():
    data = {name: [1.0, 2.0] for name in ("x", "valve", "reward", "step", "junk")}
    assert roles({"action": "VALVE", "reward": None, "time": [], "ignore": ["junk"]}, **data) == {
        "observation": ["x", "reward", "step"],
        "action": ["valve"],
        "ignore": ["junk"],
    }
    assert roles({"observation": ["step"]}, **data)["ignore"] == ["x", "valve", "junk"]
    for options, message in [
        ({"action": "pump"}, "no column 'pump'"),
        ({"actions": "valve"}, "the roles are"),
        ({"action": "x", "reward": "x"}, "more than one role"),
        ({"reward": ["x", "junk"]}, "one reward column"),
    ]:
        with pytest.raises(ValueError, match=message):
            roles(options, **data)


@pytest.mark.parametrize("as_dates", [False, True])
def test_a_gap_is_reported_and_cuts_the_history(as_dates):
    times = np.array([0, 1, 2, 3, 4, 9, 10, 11])
    if as_dates:  # These days run into February, and read as months they would be out of order.
        times = (pd.Timestamp("2024-01-29") + pd.to_timedelta(times, "D")).strftime("%d.%m.%Y")
    data = read_table(pd.DataFrame({"time": times, "x": np.arange(8.0)}), "log", {})
    assert np.flatnonzero(data.first).tolist() == [0, 5]
    assert data.warnings == ["Column 'time' has gaps (count: 1, first at row 5). No history is taken across a gap."]


def test_a_step_count_that_restarts_marks_episodes_and_a_reversed_one_is_refused():
    log = pd.DataFrame({"step": [0, 1, 2, 3, 4] * 2, "x": np.arange(10.0)})
    assert np.flatnonzero(read_table(log, "log", {}).first).tolist() == [0, 5]
    with pytest.raises(ValueError, match="runs backwards"):
        read_table(log[::-1], "log", {})


def test_interleaved_episodes_and_an_index_of_episode_and_step():
    log = pd.DataFrame({"episode": list("ababab"), "step": [0, 0, 1, 1, 2, 2], "x": np.arange(6.0)})
    for frame in (log, log.set_index(["episode", "step"])):
        (x,) = read_table(frame, "log", {}).observations
        np.testing.assert_array_equal(x.following, [2, 4, np.nan, 3, 5, np.nan])


def test_a_label_that_may_be_misspelt_is_pointed_out():
    log = pd.DataFrame({"x": np.arange(9.0), "action": ["up"] * 4 + ["down"] * 4 + ["donw"]})
    assert "'donw' only once or twice (row 8)" in read_table(log, "log", {}).warnings[0]
