"""The result of an experiment: a table, verdicts on a paper's claims, and plots."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from hsrbm_jax.files import write_atomically
from hsrbm_jax.reporting.html_report import encode_png
from hsrbm_jax.reporting.tables import format_table, write_records

HOLDS, FAILS, UNDECIDED = "holds", "does not hold", "cannot be told apart"
_PRINT_DPI = 200


class Claim(NamedTuple):
    """A claim and its verdict. For a statistical claim, `difference` is positive if the means support it."""

    claim: str
    verdict: str
    difference: float | None = None
    difference_ci95: float | None = None


def make_exact_claim(claim: str, is_true: Any) -> Claim:
    """A deterministic claim, which needs no confidence interval."""
    return Claim(claim, HOLDS if is_true else FAILS)


def compare_means(claim: str, larger: Sequence[float] | float, smaller: Sequence[float] | float) -> Claim:
    """Tests that mean(`larger`) > mean(`smaller`) by Welch's 95% interval. One side may be a constant."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Precision loss", RuntimeWarning)  # all seeds can give the same value
        if isinstance(larger, float):
            test = stats.ttest_1samp(smaller, larger)
        elif isinstance(smaller, float):
            test = stats.ttest_1samp(larger, smaller)
        else:
            test = stats.ttest_ind(larger, smaller, equal_var=False)
    low, high = test.confidence_interval(0.95)
    difference = float(np.mean(larger) - np.mean(smaller))
    margin = float(high - low) / 2 if np.ptp(larger) or np.ptp(smaller) else 0.0
    verdict = HOLDS if difference > margin else FAILS if difference < -margin else UNDECIDED
    return Claim(claim, verdict, difference, margin)


def _format_margins(row: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value if row.get(f"{name}_ci95") is None else f"{value:.4g} ± {row[f'{name}_ci95']:.2g}"
        for name, value in row.items()
        if not name.endswith("_ci95")
    }


class Findings(NamedTuple):
    """An experiment's result. `method` describes the procedure in one or two sentences."""

    method: str
    table: list[dict[str, Any]]
    claims: list[Claim]
    figures: dict[str, Figure]

    def format_text(self) -> str:
        claims = [claim._asdict() for claim in self.claims]
        return "\n\n".join(
            [self.method, *(format_table([*map(_format_margins, rows)]) for rows in (self.table, claims))]
        )

    def write(self, directory: Path, stem: str) -> None:
        write_records(directory / f"{stem}.csv", self.table)
        write_records(directory / f"{stem}-claims.csv", [claim._asdict() for claim in self.claims])
        write_atomically(directory / f"{stem}.txt", self.format_text() + "\n")
        for name, figure in self.figures.items():
            write_atomically(directory / f"{stem}-{name}.png", encode_png(figure, _PRINT_DPI))
