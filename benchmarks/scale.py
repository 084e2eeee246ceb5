"""End-to-end time and peak memory of commands: MNIST, ten times MNIST, a sweep of 1,000 points, and a large CSV."""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
import timing

import hsrbm_jax as hs
from hsrbm_jax.reporting.tables import format_table


def measure_command(name: str, arguments: str) -> dict:
    started = time.perf_counter()
    command = [sys.executable, "-m", "hsrbm_jax.experiments.cli", *arguments.split()]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return {"job": name, "seconds": time.perf_counter() - started, "peak GB": usage.ru_maxrss / 1e6}


if __name__ == "__main__":
    data = hs.read_data(timing.parse_flags(__doc__).data)
    table = [measure_command("--help", "train --help") | {"peak GB": None}]
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_CACHE_HOME"] = directory  # an empty compilation cache
        for copies in (1, 10):
            np.save(f"{directory}/rows.npy", np.tile(data.inputs, (copies, 1)))
            flags = f"--data={directory}/rows.npy --hidden=100 --penalty=hybrid --epochs=4 --out={directory}/{copies}"
            table.append(measure_command(f"train, {copies} × MNIST", f"train {flags} --noprogress"))
            epochs = pd.read_csv(f"{directory}/{copies}/history.csv")["seconds"]
            table[-1]["seconds an epoch"] = epochs.iloc[1::2].mean()
        flags = "--label=none --hidden=16 --penalty=hybrid --epochs=20 --grid=learning_rate=0.003:0.1:log --draws=1000"
        table.append(
            measure_command("sweep, 1,000 points on digits", f"sweep {flags} --out={directory}/sweep --noprogress")
        )
        pd.DataFrame(data.inputs).add_prefix("pixel").assign(label=data.labels).to_csv(
            f"{directory}/a.csv", index=False
        )
        for name, read in {"pandas.read_csv": pd.read_csv, "read_data": hs.read_data}.items():
            seconds = min(timing.measure_seconds(lambda read=read: len(read(f"{directory}/a.csv"))) for _ in range(2))
            table.append({"job": f"{name}, 60,000 × 785", "seconds": seconds})
    print(format_table(table))
