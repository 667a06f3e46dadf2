"""The logs of the benchmarks on logs: what a historian would hold of each loop, with no rewards."""

import numpy as np
import pandas as pd

from benchmarks.tclab_loop import PI, SCAN, SET_POINTS, TCLabLoop

HOUR = 360  # scans


def tclab_in_service(
    seed: int, hours: float = 72, offsets: np.ndarray | None = None, quiet: bool = False
) -> pd.DataFrame:
    """TCLab's model under its PI controller. About hourly there is a new set point, and every 18 hours an operator
    holds the heater for 20 minutes, a little off where it was. The ambient temperature changes as in training.

    :param quiet: one set point in one ambient temperature, and no operator
    :param offsets: added to the controller's output, a scan each
    """
    rng, env, controller = np.random.default_rng(seed), TCLabLoop(), PI()
    observation, _ = env.reset(seed=seed, options={"rest": 45.0})
    rows, by_hand, applied = [], 0, [env.power]
    for scan in range(round(hours * HOUR) if offsets is None else len(offsets)):
        if not quiet and rng.random() < 1 / HOUR:
            observation[1] = env.set_point = rng.uniform(*SET_POINTS)
        if not quiet and rng.random() < 1 / 80:
            env.lab.Ta = rng.uniform(16, 26)
        if not quiet and scan % (18 * HOUR) == 9 * HOUR:
            by_hand, held = HOUR // 3, env.power + rng.uniform(-10, 10)
        if by_hand:
            controller.reset()
            power, applied = held, [held]
        else:
            power, applied = controller(observation, applied)[0] + (0 if offsets is None else offsets[scan]), None
        power = min(max(power, 0.0), 100.0)
        rows.append((scan * SCAN, *observation, power, "MAN" if by_hand else "AUTO"))
        observation, by_hand = env.step(np.array([power]))[0], max(by_hand - 1, 0)
    names = ["time [s]", "TIC1.PV [degC]", "TIC1.SP [degC]", "TIC1.OP [%]", "TIC1.MODE"]
    return pd.DataFrame(rows, columns=names).round(2)
