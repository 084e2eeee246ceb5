"""Test log-likelihood and time on binarised MNIST, against 30 epochs of BernoulliRBM, including compilation."""

import time

import jax
import numpy as np
import timing
from sklearn.neural_network import BernoulliRBM

import hsrbm_jax as hs
from hsrbm_jax.estimators import RBM
from hsrbm_jax.reporting.tables import format_table

KEY = jax.random.key(0)


def fit_sklearn(rows: np.ndarray) -> hs.Machine:
    peer = BernoulliRBM(
        500, learning_rate=timing.LEARNING_RATE, batch_size=timing.BATCH_SIZE, n_iter=30, random_state=0
    )
    return RBM.from_sklearn(peer.fit(rows)).machine_


def fit_hsrbm(rows: np.ndarray) -> hs.Machine:
    return hs.fit(KEY, hs.init_rbm(KEY, rows, 500), rows, hs.Stage(sampler=hs.PCD(), epochs=12)).model


if __name__ == "__main__":
    data = hs.read_data(timing.parse_flags(__doc__, data="randomly_binarized_mnist.mat").data)
    shuffled, table = np.random.default_rng(0).permutation(data.inputs).astype(np.float32), []
    for name, train in (("scikit-learn, 30 epochs", fit_sklearn), ("centred PCD-1 with Adam, 12 epochs", fit_hsrbm)):
        started = time.perf_counter()
        model = jax.block_until_ready(train(shuffled))
        row = {"who": name, "seconds": time.perf_counter() - started}
        result = hs.log_likelihood(KEY, model, data.test.inputs, hs.Annealing(50, 6000, 6000))
        table.append(
            row | dict(zip(("test log-likelihood", "at least", "at most"), map(float, (result.mean, *result.interval))))
        )
    print(format_table(table))
