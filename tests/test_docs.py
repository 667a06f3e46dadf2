"""The README's and the manual's Python examples run, with their training cut short, and their links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import results_page
from sb3_hodgeflow.experiments.report import figures

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# In a process of its own, because some examples import the Zoo.
RUNNER = """
import re, runpy, sys, warnings
from pathlib import Path

warnings.simplefilter("ignore")
for page in map(Path, sys.argv[2:]):
    names = {}
    for code in re.findall(r"```python\\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        exec(compile(re.sub(r"\\.learn\\([\\d_e]+", ".learn(1100", code), page.name, "exec"), names)
    print("ran", page.name)
sys.argv = [sys.argv[1], "--steps", "1100"]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_examples_and_the_demo_run(tmp_path):
    pages = [
        ROOT / "README.md",
        *(ROOT / f"docs/{name}.md" for name in ("hfps", "environments", "memory", "saving", "zoo")),
    ]
    command = [sys.executable, "-X", "utf8", "-c", RUNNER, ROOT / "examples/demo.py", *pages]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    assert re.findall(r"ran (\S+\.md)", result.stdout) == [page.name for page in pages]
    assert "non-markov" in result.stdout
    assert re.search(r"Greedy return over 20 episodes: \d+.*\n.*tensorboard'? --logdir runs", result.stdout)
    assert list((tmp_path / "runs").glob("HFPS_*/events.*"))


def test_the_stored_runs_rebuild_the_tables_of_the_results_page(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "pictures", lambda measures: [])
    page = results_page.PAGE.read_text(encoding="utf-8")
    without_tables = results_page.TABLE.sub(r"\g<comment>", page)
    assert len(without_tables) < len(page)
    assert results_page.with_current_tables(without_tables, tmp_path) == page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
