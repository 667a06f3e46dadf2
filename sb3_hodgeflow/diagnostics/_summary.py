"""The wording that the terminal summary and the page share."""

from sb3_hodgeflow.diagnostics._report import Report

TD_PARTS = {"state_action": "explained by observation and action", "memory": "memory", "noise": "noise"}


def interval_text(interval: tuple[float, float]) -> str:
    return f"{interval[0]:.3f} to {interval[1]:.3f}"


def facts(report: Report) -> list[tuple[str, str]]:
    """The headline figures, as (label, text)."""
    episodes = f"{report.n_episodes:,} episode{'' if report.n_episodes == 1 else 's'}"
    rows = [("Source", report.source), ("Data", f"{report.n_steps:,} steps in {episodes}, seed {report.seed}")]
    if report.signals:
        rows.append(("Memory share", f"{report.memory_share:.3f} (95% interval {interval_text(report.interval)})"))
    if report.verdict == "non-markov":
        length = f"{report.history} step{'' if report.history == 1 else 's'}"
        rows.append(("History", f"more than {length}" if report.recurrent else length))
    if report.td_split:
        rows.append(("TD error", ", ".join(f"{report.td_split[key]:.1%} {part}" for key, part in TD_PARTS.items())))
    return rows


def code(report: Report) -> str | None:
    """The recommended line, with its import."""
    if report.recommendation is None:
        return None
    home = (
        "sb3_hodgeflow import RecurrentHFPS" if report.recurrent else "sb3_hodgeflow.wrappers import ObservationHistory"
    )
    return f"from {home}\n{report.recommendation}"
