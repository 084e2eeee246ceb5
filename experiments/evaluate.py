"""hsrbm evaluate: prints a run's likelihood, accuracy, SVM probes, and feature and sample statistics as JSON.

example: hsrbm evaluate --run=runs/mnist --nosvm
"""

import dataclasses
import json
from collections.abc import Sequence

from hsrbm_jax.runs.config import ReadingConfig
from hsrbm_jax.runs.settings import setting_field

from .flags import parse_flags
from .run_flags import DataFlags
from .runtime import exit_on_user_error, start_jax


@dataclasses.dataclass(frozen=True)
class EvaluateFlags(DataFlags):
    likelihood: bool = setting_field(True, "Compute the log-likelihood, or its lower bound for a deep model.")
    binarize: str = setting_field(
        "sample",
        "Method that quantises grey values to the states of the visible units, for the likelihood.",
        choices=("sample", "threshold"),
    )
    chains: int | None = setting_field(
        None,
        "Number of AIS chains; setting it forces AIS on a small model. Default: 100.",
        minimum=2,
        maximum=1_000_000,
    )
    most_steps: int | None = setting_field(
        None, "Maximum number of AIS temperatures. Default: 32,000; fewer for a convolution.", minimum=1, below=2**24
    )
    tolerance: float = setting_field(1.0, "Width of the interval of log Z, in nats, at which AIS stops.", minimum=0)
    draws: int = setting_field(
        1, "Importance samples for each row of a DBN; more tighten its bound.", minimum=1, maximum=100_000
    )
    svm: bool = setting_field(True, "Fit RBF and linear SVMs on the features of the run's training data.")
    svm_cases: int = setting_field(
        10_000, "Maximum number of training examples for the SVMs, whose cost is quadratic in it.", minimum=2
    )
    samples: bool = setting_field(True, "Draw samples, and compare their moments and nearest neighbours with the data.")
    seed: int = setting_field(0, "Random seed.", minimum=0, below=2**32)


FLAG_CLASSES = (EvaluateFlags, ReadingConfig)


@exit_on_user_error()
def main(arguments: Sequence[str] | None = None) -> None:
    flags, reading = parse_flags(__doc__, arguments, *FLAG_CLASSES)
    start_jax(flags)
    from hsrbm_jax.jobs.evaluate import evaluate_run

    metrics = evaluate_run(
        flags.run,
        flags.data,
        reading,
        likelihood=flags.likelihood,
        binarize=flags.binarize,
        chain_count=flags.chains,
        max_steps=flags.most_steps,
        tolerance=flags.tolerance,
        draws=flags.draws,
        svm_max_rows=flags.svm_cases if flags.svm else None,
        samples=flags.samples,
        seed=flags.seed,
    )
    print(json.dumps(metrics, indent=2))


if __name__ == "__main__":
    main()
