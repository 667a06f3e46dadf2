"""The claims that the paper makes about Figure 1, each with a rule that the measured curves pass or fail."""

from typing import NamedTuple

import pandas as pd
from scipy import stats

from sb3_hodgeflow.experiments.synthetic.studies import FEATURES, RINGS

INTEGRABLE, NONINTEGRABLE = RINGS
NUMERICAL_ZERO = 1e-6


class Claim(NamedTuple):
    """A claim, whether it held, the rule that decided it, and the figures: means over the seeds at the last step."""

    claim: str
    held: bool
    rule: str
    measured: str


def curve_table(curves: pd.DataFrame, study: str, curve: str) -> pd.DataFrame:
    """Return one curve with a row per step and a column per seed."""
    rows = curves[(curves["study"] == study) & (curves["curve"] == curve)]
    return rows.pivot(index="step", columns="seed", values="value")


def judge(curves: pd.DataFrame) -> list[Claim]:
    """Test each claim on the output of ``run_studies``."""
    return [*_ring_claims(curves), *_feature_claims(curves)]


def _ring_claims(curves: pd.DataFrame) -> list[Claim]:
    def final(curve: str, study: str = INTEGRABLE) -> pd.Series:
        return curve_table(curves, study, curve).iloc[-1]

    def vanishes(claim: str, curve: str, measured: str) -> Claim:
        held = bool((final(curve) < NUMERICAL_ZERO).all())
        rule = f"below {NUMERICAL_ZERO:g} on every seed"
        return Claim(f"Integrable ring: {claim}", held, rule, f"{final(curve).mean():.2g}{measured}")

    learned, exact = final("reward_residual", NONINTEGRABLE), final("reward_residual_exact", NONINTEGRABLE)
    return [
        vanishes(
            "the reward's residual goes to zero",
            "reward_residual",
            f" (exact {final('reward_residual_exact').mean():.2g}; "
            f"{final('reward_residual_plain_gradient').mean():.2g} without fit_offset)",
        ),
        vanishes("the true integrable part is recovered", "integrable_error", " from it"),
        Claim(
            "Non-integrable ring: the reward's residual settles at the exact, positive value",
            bool(((exact > NUMERICAL_ZERO) & ((learned - exact).abs() < 0.05 * exact)).all()),
            "within 5% of it on every seed",
            f"{learned.mean():.7f} (exact {exact.mean():.10f})",
        ),
        vanishes(
            "Algorithm 1 drives the residual of its own TD error to zero",
            "td_residual_hfps",
            f" (gated HFPS {final('td_residual_gated_hfps').mean():.2g}; "
            f"Q-learning {final('td_residual_q_learning').mean():.2g})",
        ),
    ]


def _feature_claims(curves: pd.DataFrame) -> list[Claim]:
    def final(curve: str) -> pd.Series:
        return curve_table(curves, FEATURES, curve).iloc[-1]

    def jitter(learner: str) -> pd.Series:
        msve = curve_table(curves, FEATURES, f"msve_{learner}")
        changes = msve.diff().abs().iloc[1:]
        return changes.iloc[len(changes) // 2 :].mean() / msve.iloc[0]

    residual, unavoidable = final("residual_exact"), final("residual_without_approximation")
    paired = "lower in a one-sided paired t-test over the seeds, at 5%"
    msve_ratio = final("msve_hfps") / final("msve_td")
    limit_ratio = final("fixed_point_msve_hfps") / final("fixed_point_msve_td")
    return [
        Claim(
            "Random features: HFPS reaches a lower MSVE than linear TD",
            _below_one(msve_ratio),
            paired,
            f"{msve_ratio.mean():.3f} times TD's, lower on {(msve_ratio < 1).sum()} of {len(msve_ratio)} seeds "
            f"({limit_ratio.mean():.3f} times at the fixed points)",
        ),
        Claim(
            "Random features: HFPS converges more smoothly than linear TD",
            _below_one(jitter("hfps") / jitter("td")),
            f"the mean change of the MSVE between checkpoints, in the second half, is {paired}",
            f"{(jitter('hfps') / jitter('td')).mean():.2f} times TD's",
        ),
        Claim(
            "Random features: the residual stays away from zero",
            bool((residual > 0.01 * final("td_norm")).all()),
            "over 1% of the TD error's norm on every seed",
            f"{final('residual').mean():.3f} (exact {residual.mean():.3f}; TD error {final('td_norm').mean():.3f})",
        ),
        Claim(
            "Random features: that residual is due to representation error",
            bool((unavoidable < 0.5 * residual).all()),
            "under half of it is left with the exact V and a tabular potential, on every seed",
            f"{(unavoidable / residual).mean():.0%} is left",
        ),
    ]


def _below_one(ratios: pd.Series) -> bool:
    # MSVEs differ by orders of magnitude between MDPs, so the pairs are compared as ratios.
    margin = stats.t.ppf(0.95, len(ratios) - 1) * ratios.sem()
    return bool(ratios.mean() + margin < 1.0)
