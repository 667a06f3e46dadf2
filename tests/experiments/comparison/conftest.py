import csv
import json
import time
from multiprocessing import forkserver

import pytest
import yaml

from sb3_hodgeflow.cli import main
from sb3_hodgeflow.experiments.report import figures

PACKAGE = "tests.experiments.comparison.probe"


@pytest.fixture(scope="session")
def fork_server():
    """Importing RL Zoo takes seconds, so these tests share a server. That of ``tests.forked`` must not hold the Zoo."""
    return forkserver.ForkServer()


class Workspace:
    """Runs ``hodgeflow compare`` on tiny networks, and reads what it wrote."""

    def __init__(self, folder, capsys):
        self.folder, self.out, self.config, self.capsys = folder, folder / "out", folder / "zoo.yml", capsys
        self.write_config()

    def write_config(self, **extra):
        entry = {"policy": "MlpPolicy", "n_timesteps": 1e6, "policy_kwargs": "dict(net_arch=[4])", **extra}
        self.config.write_text(yaml.safe_dump({"default": entry}))

    def arguments(self, words):
        common = ["--gym-packages", PACKAGE, "--config", self.config, "--out", self.out, "--jobs", 1]
        return ["compare", *map(str, common), *words.format(folder=self.folder).split()]

    def __call__(self, words):
        status = main(self.arguments(words))
        self.stdout, self.stderr = self.capsys.readouterr()
        return status

    def rows(self, name):
        with open(self.out / name, newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def records(self):
        return [json.loads(path.read_text()) for path in sorted(self.out.glob("runs/*.json"))]

    def stamps(self):
        return {path.name: path.stat().st_mtime_ns for path in self.out.glob("runs/*.json")}

    def log(self):
        return [json.loads(line) for line in (self.folder / "log").read_text().splitlines()]

    def held_pid(self):
        """The process that is waiting at the probe's gate, once there is one."""
        return int(self.wait(lambda: next(self.folder.glob("gate.*"), None)).suffix[1:])

    @staticmethod
    def wait(condition):
        for _ in range(6000):
            if value := condition():
                return value
            time.sleep(0.05)
        raise AssertionError("gave up waiting")


@pytest.fixture
def compare(tmp_path, capsys, monkeypatch, fork_server):
    for name in ("set_forkserver_preload", "connect_to_new_process"):
        monkeypatch.setattr(forkserver, name, getattr(fork_server, name))
    monkeypatch.setattr(figures, "pictures", lambda measures: [])  # The report's own tests draw them.
    return Workspace(tmp_path, capsys)
