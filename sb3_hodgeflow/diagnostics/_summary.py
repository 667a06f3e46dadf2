"""The wording that the terminal summary and the page share."""

from sb3_hodgeflow.diagnostics._result import Result

TD_PARTS = {"state_action": "explained by observation and action", "memory": "memory", "noise": "noise"}


def interval_text(interval: tuple[float, float]) -> str:
    return f"{interval[0]:.3f} to {interval[1]:.3f}"


def steps(count: int) -> str:
    return f"{count} step{'' if count == 1 else 's'}"


def facts(report: Result) -> list[tuple[str, str]]:
    """The headline figures, as (label, text)."""
    episodes = f"{report.n_episodes:,} episode{'' if report.n_episodes == 1 else 's'}"
    rows = [("Source", report.source), ("Data", f"{report.n_steps:,} steps in {episodes}, seed {report.seed}")]
    if report.signals:
        rows.append(("Memory share", f"{report.memory_share:.3f} (95% interval {interval_text(report.interval)})"))
    if report.verdict == "non-markov":
        rows.append(("History", "more than " * report.recurrent + steps(report.history)))
    rows += [("Delay", f"{delay.action} to {delay.signal}: {steps(delay.steps)}") for delay in report.delays]
    if report.td_split:
        rows.append(("TD error", ", ".join(f"{report.td_split[key]:.1%} {part}" for key, part in TD_PARTS.items())))
    return rows
