"""The stages of a job. Each leaves its result in the folder, so a second run starts where the first stopped."""

import runpy
import sys
from pathlib import Path
from typing import Any, Protocol

from sb3_hodgeflow._files import atomic_write
from sb3_hodgeflow.auto import AutoHFPS
from sb3_hodgeflow.common.exporting import unheld_wrappers
from sb3_hodgeflow.diagnostics import Report
from sb3_hodgeflow.job import page
from sb3_hodgeflow.job.answer import Answer
from sb3_hodgeflow.job.folder import CHECKPOINT, CONTROLLER, MODEL, REPORT, RESULTS, claim, write_record
from sb3_hodgeflow.job.outcome import Outcome


class Job(Protocol):
    """Its constructor checks all that it can, so that a mistake shows before the training."""

    name: str
    #: Plain data. Two jobs are the same if this is.
    identity: dict[str, Any]

    def diagnose(self) -> Report: ...

    def train(self, checkpoint: Path) -> AutoHFPS: ...

    def evaluate(self, model: AutoHFPS, controller: Any) -> Outcome: ...


def run(job: Job, folder: Path) -> Answer:
    with claim(folder, job.identity) as record:
        if "answer" in record and all((folder / name).exists() for name in RESULTS):
            _say(f"This job is already finished in {folder}.")
            return Answer(**record["answer"])
        if "diagnosis" not in record:
            _say(f"Diagnosing {job.name}")
            record["diagnosis"] = _diagnosis(job)
            write_record(folder, record)
        _say(record["diagnosis"]["reason"])

        if not (folder / MODEL).exists():
            _say("Resuming" if (folder / CHECKPOINT).exists() else "Training")
            job.train(folder / CHECKPOINT).save(folder / MODEL)
        (folder / CHECKPOINT).unlink(missing_ok=True)
        model = AutoHFPS.load(folder / MODEL, device="cpu")
        model.export(folder / CONTROLLER, my_wrappers=unheld_wrappers(model))

        _say("Evaluating")  # What is judged is the file that will run on the plant.
        outcome = job.evaluate(model, runpy.run_path(str(folder / CONTROLLER))["Controller"]())
        text = page.render(job.name, model, outcome, record)
        with atomic_write(folder / REPORT) as file:
            file.write(text.encode(errors="xmlcharrefreplace"))
        write_record(folder, record | {"answer": outcome.answer._asdict()})
        return outcome.answer


def _diagnosis(job: Job) -> dict[str, Any]:
    """The agent finds its own memory, so a source that cannot be diagnosed is still trained on."""
    try:
        report = job.diagnose()
    except ValueError as error:
        return {"reason": f"It could not be diagnosed: {error}", "facts": [], "warnings": []}
    shown = [("Verdict", report.verdict), *report.facts()[1:]]
    return {"reason": report.reason, "facts": shown, "warnings": list(report.warnings)}


def _say(text: str) -> None:
    print("".join(letter if letter.isprintable() else "?" for letter in text), file=sys.stderr)
