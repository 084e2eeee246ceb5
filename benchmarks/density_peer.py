"""Exact test log-likelihood on mushrooms and nltcs, against BernoulliRBM. Each is tuned over six settings."""

import jax
import numpy as np
import timing
from sklearn.neural_network import BernoulliRBM

import hsrbm_jax as hs
from hsrbm_jax.estimators import RBM
from hsrbm_jax.reporting.tables import format_table

HIDDEN_COUNT = 20
TOTAL_TRAINING_ROWS = 600_000


def fit_sklearn(rows: np.ndarray, seed: int, rate: float, batch: int) -> hs.Machine:
    peer = BernoulliRBM(
        HIDDEN_COUNT, learning_rate=rate, batch_size=batch, n_iter=TOTAL_TRAINING_ROWS // len(rows), random_state=seed
    )
    return RBM.from_sklearn(peer.fit(np.random.default_rng(seed).permutation(rows))).machine_


def fit_hsrbm(rows: np.ndarray, seed: int, rate: float, decay: float) -> hs.Machine:
    key, optimizer = jax.random.key(seed), hs.Optimizer(rate, options={"eps": 0.01}, weight_decay=decay)
    stage = hs.Stage(optimizer=optimizer, sampler=hs.PCD(10), epochs=TOTAL_TRAINING_ROWS // len(rows))
    return hs.fit(key, hs.init_rbm(key, rows, HIDDEN_COUNT), rows, stage).model


CONTENDERS = {
    "scikit-learn": (fit_sklearn, hs.grid(rate=[0.01, 0.03, 0.1], batch=[20, 100])),
    "centred PCD-10 with Adam": (fit_hsrbm, hs.grid(rate=[0.01, 0.03, 0.1], decay=[0.0, 0.003])),
}


def compare_contenders(directory: str, name: str) -> list[dict]:
    train, validation, test = (
        hs.read_data(f"{directory}/{name}.{split}.data").inputs for split in ("train", "valid", "test")
    )
    table = []
    for contender, (fit, settings) in CONTENDERS.items():
        scores = [hs.exact_log_likelihood(fit(train, 0, **setting), validation).mean() for setting in settings]
        best = settings[np.argmax(scores)]
        test_scores = [float(hs.exact_log_likelihood(fit(train, seed, **best), test).mean()) for seed in (1, 2, 3)]
        table.append(
            {
                "data": name,
                "who": contender,
                "chosen": best,
                "test": np.mean(test_scores),
                "deviation": np.std(test_scores, ddof=1),
            }
        )
    return table


if __name__ == "__main__":
    flags = timing.parse_flags(__doc__, data="density")
    print(format_table([*compare_contenders(flags.data, "mushrooms"), *compare_contenders(flags.data, "nltcs")]))
