"""The files of a sweep's directory: the records of finished points, and their models."""

import dataclasses
import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hsrbm_jax.files import write_atomically
from hsrbm_jax.runs.storage import load, read_json, save
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.training.plan import Histories

type Record = dict[str, Any]
"""A finished point's index (`point`), swept settings, `status` and metrics."""

_CHUNKS = "chunks"


class PointResult(NamedTuple):
    """The result of training one point."""

    model: TrainedModel
    metrics: dict[str, Any]
    histories: Histories


@dataclasses.dataclass(frozen=True)
class SweepStore:
    """Holds the candidates for the best point, and with `keep_models` the model of every point."""

    directory: Path
    keep_models: bool = False

    def _get_candidate_path(self, index: int) -> Path:
        return self.directory / _CHUNKS / f"best-{index}.safetensors"

    def _get_model_path(self, index: int) -> Path:
        return self.directory / f"model-{index}.safetensors"

    def read_records(self) -> dict[int, Record]:
        paths = sorted((self.directory / _CHUNKS).glob("*.json"))
        return {record["point"]: record for path in paths for record in read_json(path)}

    def write_chunk(
        self,
        records: Mapping[int, Record],
        results: Mapping[int, PointResult],
        candidates: set[int],
        obsolete_candidates: Collection[int],
    ) -> None:
        """Saves new candidates first and deletes obsolete ones last, so that a crash never loses the best model."""
        (self.directory / _CHUNKS).mkdir(exist_ok=True)
        for index in results if self.keep_models else ():
            save(self._get_model_path(index), results[index].model.remove_masked_units())
        for index in candidates & results.keys():
            save(self._get_candidate_path(index), (results[index].model, results[index].histories))
        write_atomically(self.directory / _CHUNKS / f"{min(records):06d}.json", json.dumps(list(records.values())))
        for index in obsolete_candidates:
            self._get_candidate_path(index).unlink(missing_ok=True)

    def load_model(self, index: int) -> TrainedModel:
        return load(self._get_model_path(index))

    def load_candidate(self, index: int) -> tuple[TrainedModel, Histories] | None:
        """None if the file is missing: format 1 kept the best single point, which may not be the best by mean."""
        path = self._get_candidate_path(index)
        return load(path) if path.exists() else None
