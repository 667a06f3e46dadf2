"""``from_log`` and ``estimate_return`` on four tasks. Run ``python -m benchmarks.offline``; it resumes."""

import time
from typing import Any
from unittest import mock

import numpy as np
import torch as th

from benchmarks.offline_tasks import DETUNED, SEEDS, TASKS, Results, logged_return, make_log, true_returns
from sb3_hodgeflow import AutoHFPS, record
from sb3_hodgeflow.offline import _estimate, training


def references(task: str) -> dict[str, float]:
    """True mean returns over many episodes, and the controller's on the few that every model meets."""
    name, controller, few = TASKS[task]
    returns = true_returns(controller(), task, 8 * few)
    return {
        "controller": returns.mean(),
        "controller_on_few": returns[:few].mean(),
        "detuned": true_returns(DETUNED[task](), task, 8 * few).mean(),
        "noisy": logged_return(record(name, controller(), 80_000, 0.2, seed=99)),
    }


def run(task: str, seed: int) -> dict[str, Any]:
    log, start = make_log(task, seed), time.process_time()
    with mock.patch.object(training, "judge", wraps=training.judge) as judge:
        model = AutoHFPS.from_log(log, seed, progress_bar=False)
    seconds, evaluator, estimates = time.process_time() - start, judge.call_args.args[0], {}
    online = AutoHFPS("MlpPolicy", TASKS[task][0], seed=seed).learn(20_000)
    policies = {"learned": model, "online": online, "controller": TASKS[task][1](), "detuned": DETUNED[task]()}
    for who, policy in policies.items():
        # This is estimate_return(policy, log), without fitting the same features to the same log again.
        estimate = _estimate.estimate_with(evaluator, policy)
        estimates[who] = {"value": estimate.value, "interval": estimate.interval, "verdict": estimate.verdict}
    return {
        "learned": true_returns(model, task).mean(),
        "online": true_returns(online, task).mean(),
        "logged": logged_return(log),
        "seconds": seconds,
        "memory": repr(model.memory),
        "chosen": [candidate["chosen"] for candidate in model._candidates].index(True),
        "estimates": estimates,
    }


def main() -> None:
    th.set_num_threads(1)
    results = Results("offline")
    AutoHFPS.from_log(record("CartPole-v1", lambda _: 0, 300, 0.5, 0), n_updates=8, progress_bar=False)  # Compiles.
    runs = {(task, seed): results.get(f"{task} {seed}", run, task, seed) for seed in SEEDS for task in TASKS}
    for task in TASKS:
        truth, ours = results.get(task, references, task), [runs[task, seed] for seed in SEEDS]
        returns, logged, seconds = ([one[key] for one in ours] for key in ("learned", "logged", "seconds"))
        print(
            f"{task}: from the log {np.mean(returns):.1f} ± {np.std(returns, ddof=1):.1f} in {np.mean(seconds):.1f} s; "
            f"the log's episodes {np.mean(logged):.1f}; the controller {truth['controller_on_few']:.1f}"
        )
        for who in ("learned", "online", "controller", "detuned"):
            # A model's few episodes are corrected by the controller's luck on them.
            luck = truth["controller_on_few"] - truth["controller"]
            values = [truth[who] if who in truth else one[who] - luck for one in ours]
            cases = [(one["estimates"][who], value) for one, value in zip(ours, values, strict=True)]
            finite = [(e, value) for e, value in cases if np.isfinite(e["interval"]).all()]
            held = sum(e["interval"][0] <= value <= e["interval"][1] for e, value in finite)
            right = [
                (e["verdict"] == "better") == (v > truth["noisy"]) for e, v in cases if e["verdict"] != "cannot tell"
            ]
            print(
                f"  {who}: {held} of {len(finite)} finite intervals hold; {sum(right)} of {len(right)} verdicts right"
            )


if __name__ == "__main__":
    main()
