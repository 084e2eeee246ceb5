"""Mutation scores of a stored run, written to a file."""

import csv
import math
from pathlib import Path

import numpy as np

from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.data.readers.streams import get_format_suffix, open_text
from hsrbm_jax.errors import InputError
from hsrbm_jax.files import write_atomically
from hsrbm_jax.reporting.tables import check_output, format_csv
from hsrbm_jax.runs.alignments import require_sequence_model
from hsrbm_jax.runs.config import ReadingConfig
from hsrbm_jax.runs.inputs import read_inference_data
from hsrbm_jax.runs.stored_run import StoredRun
from hsrbm_jax.sequences.backgrounds import select_backgrounds
from hsrbm_jax.sequences.variants import Backgrounds, WildType, scan_single_mutants, score_variants

_COLUMN_NAMES = ("mutant", "variant")


def read_variant_names(path: Path, encoding: str) -> list[str]:
    """The lines of a text file or, of a table, the column named in `_COLUMN_NAMES` or else the first."""
    try:
        with open_text(path, encoding) as text:
            lines = list(filter(None, map(str.strip, text)))
        delimiter = {".csv": ",", ".tsv": "\t"}.get(get_format_suffix(path))
        rows = list(csv.reader(lines, delimiter=delimiter)) if delimiter else [[line] for line in lines]
    except (OSError, EOFError, UnicodeError, csv.Error) as error:
        raise InputError(f"cannot read --variants={path}: {error}") from error
    header = [name.strip().lower() for name in next(iter(rows), ())]
    column = next((header.index(name) for name in _COLUMN_NAMES if name in header), None)
    names = [row[0] for row in rows] if column is None else ["".join(row[column : column + 1]) for row in rows[1:]]
    if not names:
        raise InputError(f"--variants={path} lists no variants")
    return [name.strip() for name in names]


def _read_wild_type(run: StoredRun, source: str | None, reading: ReadingConfig) -> WildType:
    """The first sequence of `source`, or else of the run's training file."""
    source, reading = (source, reading) if source else (run.get_config().data, run.get_config())
    dataset = read_inference_data(source, reading, run.model.schema, missing=True)
    codes = np.asarray(run.model.prepare_examples(Dataset(dataset.inputs[:1])).inputs[0])
    for site in np.flatnonzero(np.isnan(codes))[:1]:
        raise InputError(f"the wild type, the first sequence of {source}, has an unknown residue at site {site + 1}")
    numbers = dataset.residue_numbers or range(1, len(codes) + 1)
    codes, symbols = codes.astype(np.uint8), run.model.schema.symbols or ()
    residues = dataset.reference_residues or {number: symbols[code] for number, code in zip(numbers, codes) if number}
    return WildType(codes, numbers, residues, symbols)


def _read_backgrounds(run: StoredRun, wild_type: WildType, homolog_count: int) -> Backgrounds:
    if not homolog_count:
        return wild_type.codes[None]
    try:
        train = run.read_training_split().splits.train
    except InputError as error:
        raise InputError(f"{error}; --homologs=0 needs no training sequences") from error
    return select_backgrounds(wild_type.codes, train.inputs, train.weights, homolog_count)


def write_mutations(
    run_path: str | None,
    source: str | None,
    reading: ReadingConfig,
    variants_path: str | None,
    output_name: str | None,
    overwrite: bool,
    homolog_count: int,
) -> str:
    """Writes `mutant` and `score` for every single mutant or each listed variant, and returns a summary."""
    run = StoredRun.open(run_path)
    machine = require_sequence_model(run.model)
    output_path = check_output(output_name, (".csv",), overwrite, variants_path)
    wild_type = _read_wild_type(run, source, reading)
    backgrounds = _read_backgrounds(run, wild_type, homolog_count)
    if variants_path:
        names = read_variant_names(Path(variants_path).expanduser(), reading.encoding)
        scores = score_variants(machine, wild_type, backgrounds, names).tolist()
    else:
        scan = scan_single_mutants(machine, wild_type, backgrounds)
        names, scores = list(scan), list(scan.values())
    if (unscored_count := sum(map(math.isnan, scores))) == len(scores):
        raise InputError("no mutant has a score: each must change an aligned residue to a symbol of the training data")
    rows = [(name, None if math.isnan(score) else score) for name, score in zip(names, scores)]
    write_atomically(output_path, format_csv([("mutant", "score"), *rows]))
    remark = f"; {unscored_count:,} have no score, since they change an unaligned residue or to an unknown symbol"
    return f"{output_path}: {len(rows):,} mutants" + remark * bool(unscored_count)
