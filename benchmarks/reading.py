"""CPU time of `read_data` and of `pandas.read_csv` on CSV files of several shapes."""

import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

import hsrbm_jax as hs
from hsrbm_jax.reporting.tables import format_table


def build_frames() -> dict[str, pd.DataFrame]:
    generator = np.random.default_rng(0)
    pixels = generator.integers(0, 256, (20_000, 784)) * (generator.random((20_000, 784)) < 0.2)
    words = generator.choice([f"category {letter}" for letter in "abcdefgh"], (30_000, 9))
    mixed = pd.concat(map(pd.DataFrame, (generator.integers(0, 1000, (30_000, 6)), words)), axis=1, ignore_index=True)
    return {
        "20,000 × 784 integers": pd.DataFrame(pixels),
        "100,000 × 20 decimals": pd.DataFrame(generator.normal(size=(100_000, 20)).round(4)),
        "200 × 10,000 decimals": pd.DataFrame(generator.normal(size=(200, 10_000)).round(2)),
        "30,000 × 15 mixed, 5% empty": mixed.mask(generator.random(mixed.shape) < 0.05),
        "150 × 4 decimals": pd.DataFrame(generator.normal(size=(150, 4)).round(1)),
    }


def measure_file(path: Path) -> dict[str, float]:
    """The minimum of five calls, in milliseconds."""
    readers = {
        "pandas, ms": lambda: pd.read_csv(path),
        "read_data, ms": lambda: hs.read_data(path, hs.ReadOptions("none")),
    }
    times = {name: 1000 * min(timeit.repeat(read, timer=time.process_time, number=1)) for name, read in readers.items()}
    return times | {"speed-up": times["pandas, ms"] / times["read_data, ms"]}


if __name__ == "__main__":
    table = []
    with tempfile.TemporaryDirectory() as directory:
        for name, frame in build_frames().items():
            frame.add_prefix("column").to_csv(path := Path(directory, "table.csv"), index=False)
            table.append({"file": name, **measure_file(path)})
    print(format_table(table))
