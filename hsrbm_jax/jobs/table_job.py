"""What `hsrbm impute` and `hsrbm score` share: a stored run, or a model that is trained on the input."""

import dataclasses
import sys

from hsrbm_jax.data.dataset import Dataset, ReadOptions
from hsrbm_jax.reporting.console import describe_inputs
from hsrbm_jax.runs.checkpoints import WatchedLoop
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.inputs import build_read_options
from hsrbm_jax.runs.table_model import (
    apply_table_layer_size,
    prepare_table_inputs,
    train_table_model,
)
from hsrbm_jax.runs.trained import TrainedModel


@dataclasses.dataclass(frozen=True)
class TableJob:
    """The model and the files of `hsrbm impute` or `hsrbm score`. Without `run_path`, `config` trains a model."""

    run_path: str | None
    source: str | None
    config: Config
    has_default_width: bool
    output_name: str | None
    overwrite: bool
    progress: bool

    def build_training_options(self) -> ReadOptions:
        """Every column is a feature, unless `--label` names one."""
        return dataclasses.replace(build_read_options(self.config), label=self.config.label or "none")

    def train_model(self, dataset: Dataset) -> TrainedModel:
        config = dataclasses.replace(self.config, data=str(self.source))
        inputs = prepare_table_inputs(config, dataset)
        print(describe_inputs(config, inputs), file=sys.stderr)
        config = apply_table_layer_size(config, inputs) if self.has_default_width else config
        return train_table_model(config, inputs, WatchedLoop(progress=self.progress))
