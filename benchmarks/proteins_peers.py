"""Trains a peer on an alignment for a given CPU time, and writes its samples. `proteins.py` runs this script.

usage: PYTHON benchmarks/proteins_peers.py PEER TRAIN.npz SECONDS COUNT SAMPLES.npz

The peers are not dependencies: `pip install rbms 'adabmDCA[cpu]'` on Python 3.12. Their imports, sequence weights and
compilation are not timed. The samples continue copies of the persistent chains, which spares the peer its burn-in.
"""

import functools
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

SYMBOLS = "-ACDEFGHIKLMNPQRSTVWY"
SWEEP_COUNT = 100
CALIBRATION_UPDATE_COUNT = 5


class TrainedPeer(NamedTuple):
    chains: torch.Tensor
    run_chains: Callable[[torch.Tensor], torch.Tensor]
    update_count: int
    cpu_seconds: float


def train_rbms(
    codes: np.ndarray, weights: np.ndarray, seconds: float, batch_size: int, sweep_count: int, make_optimizer: Callable
) -> TrainedPeer:
    """The centred PCD update of its training script, with its default of 100 hidden units and no checkpoints."""
    from rbms.dataset.dataset_class import RBMDataset
    from rbms.potts_bernoulli.classes import PBRBM

    start, update_count, indices = time.process_time(), 0, np.arange(len(codes))
    dataset = RBMDataset(codes, indices, weights, indices, "train", "categorical", "cpu")
    model = PBRBM.init_parameters(100, dataset, "cpu", torch.float32)
    chains, optimizer = model.init_chains(batch_size), make_optimizer(model.parameters(), maximize=True)
    while time.process_time() - start < seconds:
        batch, chains = dataset.batch(batch_size), model.sample_state(chains, sweep_count)
        model.compute_gradient(model.init_chains(batch_size, batch["weights"], batch["data"]), chains, centered=True)
        optimizer.step()
        model.post_grad_update()
        update_count += 1

    def run_chains(states: torch.Tensor) -> torch.Tensor:
        return model.sample_state(model.init_chains(len(states), start_v=states.float()), SWEEP_COUNT)["visible"]

    return TrainedPeer(chains["visible"], run_chains, update_count, time.process_time() - start)


def train_adabmdca(codes: np.ndarray, weights: np.ndarray, seconds: float, **settings: float) -> TrainedPeer:
    """`train_model` with PCD. It has no timeout, so short runs first measure the time of an update."""
    from adabmDCA import train_model
    from adabmDCA.numba_kernels.sampling import categorical_sampler

    unique_codes, indices = np.unique(codes, axis=0, return_inverse=True)  # it would drop the duplicates' weights
    with tempfile.TemporaryDirectory() as directory:
        path, rows = Path(directory, "train.fasta"), np.array(list(SYMBOLS))[unique_codes]
        path.write_text("".join(f">{index}\n{''.join(row)}\n" for index, row in enumerate(rows)))
        train = functools.partial(train_model, path, weights_path=np.bincount(indices, weights), device="cpu")
        times = []
        train(max_epochs=CALIBRATION_UPDATE_COUNT, progress=lambda _: times.append(time.process_time()), **settings)
        update_count, start = round(seconds / np.median(np.diff(times))), time.process_time()
        result = train(max_epochs=update_count, target_pearson=0.999, **settings)

    def run_chains(states: torch.Tensor) -> torch.Tensor:
        return categorical_sampler("metropolized_gibbs")(states.int(), result.model.params, SWEEP_COUNT)

    return TrainedPeer(result.chains.argmax(-1), run_chains, result.gradient_steps, time.process_time() - start)


PEERS = {
    "rbms_default": functools.partial(
        train_rbms, batch_size=2000, sweep_count=100, make_optimizer=functools.partial(torch.optim.SGD, lr=0.01)
    ),
    "rbms_tuned": functools.partial(
        train_rbms, batch_size=200, sweep_count=2, make_optimizer=functools.partial(torch.optim.SGD, lr=0.2)
    ),
    "adabmdca_default": train_adabmdca,
    "adabmdca_tuned": functools.partial(train_adabmdca, n_chains=1000, n_sweeps=2, learning_rate=0.05),
}


def main() -> None:
    peer, train_path, seconds, count, output_path = sys.argv[1:]
    torch.manual_seed(0)
    torch.set_num_threads(1)
    codes, weights = map(np.load(train_path).get, ("codes", "weights"))
    chains, run_chains, update_count, cpu_seconds = PEERS[peer](codes, weights, float(seconds))
    blocks = chains[torch.arange(int(count)) % len(chains)].split(500)
    samples = torch.cat(list(map(run_chains, blocks))).numpy().astype(np.uint8)
    np.savez(output_path, samples=samples, updates=update_count, cpu_seconds=cpu_seconds)


if __name__ == "__main__":
    main()
