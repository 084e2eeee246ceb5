import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest


@pytest.mark.slow
def test_speed_benchmark_runs_both_interfaces_and_a_baseline(tmp_path):
    script = Path(__file__).parent.parent / "benchmarks" / "speed.py"
    flags = ["--jobs=^training, 64", "--who=function|estimator|scikit", f"--out={tmp_path}/speed.csv"]
    subprocess.run([sys.executable, script, *flags], check=True)
    assert pd.read_csv(tmp_path / "speed.csv")["who"].tolist() == ["function", "estimator", "scikit_learn"]
