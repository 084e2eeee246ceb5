"""A finished run and its training data, which are checked against the fingerprints in its `flags.txt`."""

import dataclasses
import functools
from typing import NamedTuple, Self

from hsrbm_jax.cases import Cases
from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.errors import InputError
from hsrbm_jax.runs import inputs
from hsrbm_jax.runs.config import Config, ReadingConfig
from hsrbm_jax.runs.directory import FLAGS_FILE, read_run_record
from hsrbm_jax.runs.identity import RunRecord
from hsrbm_jax.runs.inputs import Inputs
from hsrbm_jax.runs.resolution import make_absolute
from hsrbm_jax.runs.storage import load_run_model
from hsrbm_jax.runs.trained import TrainedModel


class EvaluationData(NamedTuple):
    """The rows to evaluate and the name of their split; `own_inputs` are the run's splits, if they were read."""

    split_name: str
    examples: Cases
    run_inputs: Inputs | None


@dataclasses.dataclass(frozen=True)
class StoredRun:
    """`record` is None if the run's `flags.txt` is missing. The model then works only on data that the user names."""

    path: str
    model: TrainedModel
    record: RunRecord | None

    @classmethod
    def open(cls, path: str | None) -> Self:
        return cls(str(path), load_run_model(path), read_run_record(str(path)))

    def _get_record(self) -> RunRecord:
        if self.record is None:
            raise InputError(
                f"{self.path} has no {FLAGS_FILE}, so the run's data and split are unknown; "
                "restore that file, or give evaluate, predict or transform other rows with --data"
            )
        return self.record

    def get_config(self, source: str | None = None) -> Config:
        """The run's settings. `source` is the new location of its training data."""
        config = self._get_record().config
        return dataclasses.replace(config, data=make_absolute(source or config.data))

    def _prepare_inputs(self, config: Config, dataset: Dataset) -> Inputs:
        try:
            run_inputs = self._get_record().repeat_split(config, dataset, self.model)
        except InputError as error:
            sources = " and ".join(filter(None, (config.data, config.validation_data, config.test_data)))
            raise InputError(f"cannot repeat the split of {self.path} on {sources}: {error}") from error
        if source := self._get_record().find_changed_source(config, run_inputs):
            raise InputError(
                f"{source} differs from the data that {self.path} was trained with, so its split is unknown"
            )
        return run_inputs

    def _read_dataset(self, config: Config) -> Dataset:
        if config.init_from:  # a warm start matched the file's columns to its source model's
            return inputs.attach_weights(config, inputs.read_inference_data(config.data, config, self.model.schema))
        return self._get_record().read_dataset(config)

    @functools.cached_property
    def _training_data(self) -> Dataset:
        return self._read_dataset(self.get_config())

    def read_inputs(self, source: str | None = None) -> Inputs:
        """The splits that the run was trained with. `source` is the new location of its training data."""
        config = self.get_config(source)
        return self._prepare_inputs(config, self._read_dataset(config) if source else self._training_data)

    def find_training_split(self, source: str, dataset: Dataset) -> Inputs | None:
        """The run's split of `dataset`, without its separate test file, or None if those are not its data."""
        if self.record is None:
            return None
        config = self.get_config(source)
        # A separate test file does not affect the training split, and need not exist to evaluate other rows.
        splitting = dataclasses.replace(config, test_data=None, test_size=0.0) if config.test_data else config
        if config.validation_data:
            splitting = dataclasses.replace(splitting, validation_data=None, validation_size=0.0)
        try:
            candidate = self.record.repeat_split(splitting, inputs.attach_weights(config, dataset), self.model)
        except InputError:  # the run's split does not apply to these rows
            return None
        return candidate if self.record.has_training_split(candidate) else None

    def read_training_split(self) -> Inputs:
        """`read_inputs`, without reading a separate test file."""
        # If the data have changed, `read_inputs` raises the error that names the file.
        return self.find_training_split(self.get_config().data, self._training_data) or self.read_inputs()

    def _prepare_copy(self, source: str, dataset: Dataset) -> Inputs | None:
        """The run's splits if `dataset` is a copy of its training data, and otherwise None."""
        if self.find_training_split(source, dataset) is None:
            return None
        config = self.get_config(source)
        return self._prepare_inputs(config, inputs.attach_weights(config, dataset))

    def select_evaluation_data(self, source: str | None, reading: ReadingConfig) -> EvaluationData:
        """The held-out rows of `source`. Without one, or if it is the run's training file, those of the run."""
        run_inputs = None
        if source:
            is_training_path = self.record is not None and self.get_config(source).data == self.get_config().data
            dataset = (
                self._training_data
                if is_training_path
                else inputs.read_inference_data(source, reading, self.model.schema)
            )
            split_name, rows = inputs.select_source_split(dataset)
            if self.model.network is None:
                dataset, rows = (dataclasses.replace(data, labels=None) for data in (dataset, rows))
            has_splits = dataset.test is not None or dataset.validation is not None
            if has_splits or not (is_training_path or (run_inputs := self._prepare_copy(source, dataset))):
                return EvaluationData(split_name, self.model.prepare_examples(rows), None)
        run_inputs = run_inputs or self.read_inputs()
        split_name = run_inputs.select_held_out_name()
        examples = run_inputs.get_examples(split_name)
        # An unlabelled run holds out no rows by default, and scripts read its `test_` keys for any `source`.
        is_named_test = source and split_name == "training" and self.model.network is None
        return EvaluationData("test" if is_named_test else split_name, examples, run_inputs)
