import json

import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

from sb3_hodgeflow.cli import main
from sb3_hodgeflow.experiments.synthetic import claims, figures, studies


@pytest.fixture(autouse=True)
def few_checkpoints(monkeypatch):
    monkeypatch.setattr(studies, "N_POINTS", 4)


def test_the_command_writes_its_figures_and_judges_what_it_measured(tmp_path, capsys):
    assert main(["synthetic", "--out", str(tmp_path / "new"), "--seeds", "2", "--steps", "2e1", "--json"]) == 0
    report, curves = json.loads(capsys.readouterr().out), pd.read_csv(tmp_path / "new" / "synthetic.csv")
    assert (report["version"], report["seeds"], report["steps"], len(report["claims"])) == (1, 2, 20, 8)
    assert [claim["held"] for claim in report["claims"][:4]] == [False] * 4  # Twenty updates learn nothing.
    assert list(curves) == ["study", "seed", "curve", "step", "value"]
    exact = claims.curve_table(curves, "nonintegrable_ring", "reward_residual_exact")
    assert exact.to_numpy() == pytest.approx(0.0158113883)
    assert all(imread(tmp_path / "new" / name).std() > 0 for name in ("synthetic.png", "ring.png"))


def test_every_verdict_follows_the_curves():
    curves = studies.run_studies(range(3), 4)
    step, seed = curves["step"], curves["seed"]

    def verdicts(**values):
        edited = curves.copy()
        for name, value in values.items():
            edited["value"] = edited["value"].mask(edited["curve"] == name, value)
        return [claim.held for claim in claims.judge(edited)]

    exact = 0.1 / 40**0.5 * (curves["study"] == "nonintegrable_ring")
    steady, jumpy = 10 - step * (1 + seed / 100), 20 + 5 * (step % 2)
    assert (
        verdicts(
            reward_residual=exact,
            integrable_error=0,
            td_residual_hfps=0,
            msve_hfps=steady,
            msve_td=jumpy,
            residual_without_approximation=0,
        )
        == [True] * 8
    )
    one_bad_seed = exact + 0.01 * (seed == 2)
    assert verdicts(reward_residual=one_bad_seed, msve_hfps=jumpy, msve_td=steady, residual_exact=1e-9) == [False] * 8


def test_the_text_report_has_a_verdict_for_each_claim(tmp_path, capsys, monkeypatch):
    for name in ("study_figure", "ring_figure"):
        monkeypatch.setattr(figures, name, lambda _: Figure())
    assert main(["synthetic", "--out", str(tmp_path), "--seeds", "2", "--steps", "1"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert sum(line.startswith(("held  ", "did not hold  ")) for line in lines) == 8


@pytest.mark.parametrize("flags", [["--seeds", "1"], ["--steps", "0.5"], ["--seed", "-1"], ["--out", "file"]])
def test_a_mistake_is_one_line(flags, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text("mine")
    assert main(["synthetic", *flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert flags[0] in line
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
