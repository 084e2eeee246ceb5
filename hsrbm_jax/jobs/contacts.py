"""Contact scores of a stored run, written to a file."""

import numpy as np

from hsrbm_jax.errors import InputError
from hsrbm_jax.files import write_atomically
from hsrbm_jax.reporting.tables import check_output, format_csv
from hsrbm_jax.runs.alignments import compute_run_contacts, require_sequence_model
from hsrbm_jax.runs.config import ReadingConfig
from hsrbm_jax.runs.inputs import read_inference_data
from hsrbm_jax.runs.stored_run import StoredRun
from hsrbm_jax.sequences.identity import DEFAULT_IDENTITY, compute_sequence_weights


def write_contacts(
    run_path: str | None,
    source: str | None,
    reading: ReadingConfig,
    output_name: str | None,
    overwrite: bool,
    min_separation: int,
) -> str:
    """Writes `site_i`, `site_j` (from 1) and `score` for each pair, by decreasing score, and returns a summary."""
    run = StoredRun.open(run_path)
    require_sequence_model(run.model)
    if min_separation >= run.model.schema.width:
        raise InputError(f"--min_separation={min_separation} must be below the {run.model.schema.width} sites")
    output_path = check_output(output_name, (".csv",), overwrite, source)
    if source:
        dataset = read_inference_data(source, reading, run.model.schema, missing=True)
        identity = run.get_config().sequence_identity if run.record else DEFAULT_IDENTITY
        weights = compute_sequence_weights(dataset.inputs, identity) if identity else None
        examples = run.model.allow_missing().prepare_examples(dataset).replace(weights=weights)
    else:
        examples = run.read_training_split().splits.train
    scores = compute_run_contacts(run.model, examples)
    first, second = np.triu_indices(len(scores), min_separation)
    rows = zip((first + 1).tolist(), (second + 1).tolist(), scores[first, second].tolist())
    write_atomically(output_path, format_csv([("site_i", "site_j", "score"), *sorted(rows, key=lambda row: -row[2])]))
    return f"{output_path}: {len(first):,} pairs of sites"
