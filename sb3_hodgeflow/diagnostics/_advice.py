"""The code that a report recommends."""

from dataclasses import replace

from sb3_hodgeflow.diagnostics._report import Report


def advise(report: Report, needs_rewards: bool) -> Report:
    """Fill in ``recommendation`` and ``code``."""
    if report.verdict != "non-markov":
        return report
    if report.recurrent:
        home, line = "sb3_hodgeflow import RecurrentHFPS", 'model = RecurrentHFPS("MlpLstmPolicy", env)'
    else:
        home = "sb3_hodgeflow.wrappers import ObservationHistory"
        line = f"env = ObservationHistory(env, {report.history}{', rewards=True' * needs_rewards})"
    return replace(report, recommendation=line, code=f"from {home}\n{line}")
