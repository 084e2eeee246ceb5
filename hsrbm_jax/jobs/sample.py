"""Sampling and imputation with a stored run, on the scale of the raw data."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hsrbm_jax.data.dataset import Dataset, Schema
from hsrbm_jax.data.memory import require_memory
from hsrbm_jax.data.table_schema import find_missing_cells
from hsrbm_jax.errors import InputError
from hsrbm_jax.files import write_atomically
from hsrbm_jax.jobs.table_samples import draw_classes, write_table_samples
from hsrbm_jax.models.column_encoding import ColumnEncoding
from hsrbm_jax.reporting.tables import check_output, write_matrix
from hsrbm_jax.runs.config import ReadingConfig
from hsrbm_jax.runs.inputs import read_held_out_data
from hsrbm_jax.runs.storage import load_run_model
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.sampling.generation import TEMPERING_SAMPLERS, sample
from hsrbm_jax.sequences.temperature import apply_temperature

_DEFAULT_SAMPLE_COUNT = 100
_DEFAULT_STEP_COUNT = 1000
_BYTES_PER_UNIT_STATE = 24
_FASTA_SUFFIXES = (".fasta", ".fa")


class SamplingOptions(NamedTuple):
    """The flags of `hsrbm sample` that control the sampler."""

    seed: int
    sample_count: int | None
    steps: int | None
    sampler: str | None
    replicas: int
    of_class: str | None
    means: bool
    temperature: float = 1.0


def erase_region(rows: np.ndarray, schema: Schema, half: str) -> np.ndarray:
    """Returns the images with NaN in their top, bottom, left or right half."""
    if schema.image_shape is None or rows.shape[1] != schema.width or rows.dtype.kind == "U":
        raise InputError("--erase needs images of the run's size")
    images = np.array(rows, np.result_type(rows.dtype, np.float32)).reshape(-1, *schema.image_shape)
    view = images if half in ("top", "bottom") else images.swapaxes(1, 2)
    middle = view.shape[1] // 2
    view[:, slice(middle) if half in ("top", "left") else slice(middle, None)] = np.nan
    return images.reshape(len(rows), -1)


def erase_free_sites(rows: np.ndarray, fixed_sites: Sequence[str]) -> np.ndarray:
    """Returns the rows with missing values outside `fixed_sites`, which are numbers from 1 or inclusive ranges."""
    is_fixed = np.zeros(rows.shape[1], bool)
    for entry in fixed_sites:
        match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", entry)
        if not match or not 1 <= (first := int(match[1])) <= (last := int(match[2] or first)) <= len(is_fixed):
            raise InputError(f"--fixed_sites takes sites from 1 to {len(is_fixed)} or ranges of them, not {entry!r}")
        is_fixed[first - 1 : last] = True
    return np.where(is_fixed, rows, "" if rows.dtype.kind == "U" else np.float32(np.nan))


def _merge_known_values(sampled: np.ndarray, partial: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Copies the known values from `partial`, since scaling and unscaling would round or clip them."""
    if np.result_type(sampled, partial) == np.float64:
        # Conversion through a string maps the float32 nearest to 0.13 to 0.13, not 0.12999999523.
        sampled, partial = (
            array.astype(str).astype(np.float64) if array.dtype == np.float32 else array for array in (sampled, partial)
        )
    return np.where(missing, sampled, partial)


def draw_raw_samples(
    model: TrainedModel, options: SamplingOptions, partial: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns samples and swap rates. The NaNs and empty symbols of `partial` are sampled; the rest is clamped."""
    count, of_class = options.sample_count or _DEFAULT_SAMPLE_COUNT, options.of_class
    schema, stack, base, snapshots = (model.schema, model.stack or (model.machine,), model.base, model.snapshots)
    label = clamped = start = None
    if of_class is not None:
        if of_class not in (schema.label_names or ()):
            raise InputError(
                f"--of_class={of_class} is no class of the run: {', '.join(schema.label_names or ['none'])}"
            )
        label = (schema.label_names or ()).index(of_class)
    if partial is not None:
        missing, count = find_missing_cells(partial), len(partial)
        clamped = visible = model.allow_missing().prepare_examples(Dataset(partial)).values()
        unknown = jnp.isnan(clamped)
        start = jnp.where(unknown, jnp.nan_to_num(jnp.nanmean(clamped, 0, keepdims=True)), visible)
        if len(stack) > 1:  # a DBN's directed layers cannot pass evidence upward, but its first RBM can
            stack, base, snapshots = stack[:1], None, None
    if options.temperature != 1:
        if len(stack) > 1:
            raise InputError("--temperature needs an RBM or a DBM, since a DBN has no energy")
        stack = (apply_temperature(stack[0], options.temperature),)
    is_unconstrained = partial is None and options.steps is None  # restarted chains have their own start and length
    sampler = options.sampler or (is_unconstrained and model.sampler) or "gibbs"
    replica_count = options.replicas if sampler in TEMPERING_SAMPLERS else 1
    unit_count = sum(sum(machine.sizes) for machine in stack)
    require_memory(
        _BYTES_PER_UNIT_STATE * count * replica_count * unit_count, f"{count:,} chains with {replica_count} replicas"
    )
    samples = sample(
        key := jax.random.key(np.uint32(options.seed)),
        stack,
        count,
        options.steps or _DEFAULT_STEP_COUNT,
        sampler=sampler,
        start=start,
        clamped=clamped,
        labels=label,
        base=base,
        snapshots=snapshots,
        replicas=options.replicas,
    )
    values = model.restore_inputs(samples.means) if options.means else model.restore_inputs(samples.visible, key)
    if schema.symbols:
        values = np.array(schema.symbols)[values.astype(int)]
    elif partial is not None:
        values = _merge_known_values(values, partial, missing)
    return values, None if samples.swap_rates is None else np.asarray(samples.swap_rates)


def write_samples(path: Path, values: np.ndarray, schema: Schema, headers: Sequence[str] | None = None) -> None:
    if path.suffix.lower() in _FASTA_SUFFIXES:
        headers = [f"sample_{index + 1}" for index in range(len(values))] if headers is None else headers
        write_atomically(path, "".join(f">{name}\n{''.join(row)}\n" for name, row in zip(headers, values.tolist())))
        return
    if path.suffix.lower() != ".png":
        names = schema.columns or [f"feature_{index}" for index in range(schema.width)]
        write_matrix(path, values, names, exact=True)
        return
    from hsrbm_jax.reporting.html_report import encode_png
    from hsrbm_jax.runs import plots

    codes = np.unique(values, return_inverse=True)[1].reshape(values.shape) if schema.symbols else values
    write_atomically(path, encode_png(plots.plot_cases(codes, schema.image_shape)))


def sample_run(
    run_path: str | None,
    source: str | None,
    reading: ReadingConfig,
    output_name: str | None,
    overwrite: bool,
    options: SamplingOptions,
    erased_half: str | None = None,
    fixed_sites: Sequence[str] = (),
) -> str:
    """Writes samples of a run, or the rows of `source` with missing values imputed, and returns a summary."""
    model = load_run_model(run_path)
    output_path = check_output(output_name, (".npy", ".csv", ".png", *_FASTA_SUFFIXES), overwrite, source)
    if output_path.suffix.lower() in _FASTA_SUFFIXES and set(map(len, model.schema.symbols or ())) != {1}:
        raise InputError(f"--out={output_path} needs a run on sequences of one-letter symbols")
    if output_path.suffix.lower() == ".png":
        options = options._replace(means=True)
    partial = headers = None
    if source:
        dataset = read_held_out_data(source, reading, model.schema, missing=True)
        partial = dataset.inputs[: options.sample_count]
        if fixed_sites:
            count = options.sample_count or max(_DEFAULT_SAMPLE_COUNT, len(partial))
            require_memory(_BYTES_PER_UNIT_STATE * count * model.machine.sizes[0], f"{count:,} chains")
            partial = erase_free_sites(partial, fixed_sites)[np.arange(count) % len(partial)]
        elif dataset.row_names is not None:
            headers = dataset.row_names.tolist()
        partial = erase_region(partial, model.schema, erased_half) if erased_half else partial
    values, swap_rates = draw_raw_samples(model, options, partial)
    if isinstance(model.preprocessing, ColumnEncoding) and output_path.suffix.lower() != ".png":
        classes = None if source else draw_classes(model, values, options.seed, options.of_class)
        write_table_samples(output_path, model, values, classes)
    else:
        write_samples(output_path, values, model.schema, headers)
    summary = f"{output_path}: {len(values):,} samples"
    if swap_rates is not None:
        rates = " ".join(f"{rate:.2f}" for rate in swap_rates)
        summary += f"\nswap rates between adjacent replicas, from the reference to the model: {rates}"
    return summary
