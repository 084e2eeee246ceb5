"""Reads sequence alignments and bit strings."""

import collections
import dataclasses
import io
import itertools
import re
import string
from collections.abc import Collection
from pathlib import Path

import numpy as np

from hsrbm_jax.data.dataset import Dataset, ReadOptions
from hsrbm_jax.data.memory import require_memory
from hsrbm_jax.data.readers.layout import count_comment_lines
from hsrbm_jax.data.readers.selection import select_columns
from hsrbm_jax.data.readers.streams import get_format_suffix, open_text
from hsrbm_jax.errors import InputError

# The start of each format, after any comments.
_SIGNATURES = {
    "fasta": re.compile(r">.*\n[^,;\t|\n]*\t?(\n|$)"),
    "clustal": re.compile(r"CLUSTAL( [^,;\n]*\)|.*alignment.*| W)?\n|(MUSCLE|PROBCONS|MSAPROBS|Kalign) .*alignment"),
    # The lookahead excludes a table of two numeric columns.
    "phylip": re.compile(r"(?i)\d+\s+\d+\n(?!((nan?|null|[-+.\de?]+)\s){2}$)(?=.*[a-z])[^,;\n]*\n"),
}
_BIOPYTHON_FORMATS = {"phylip": ("phylip-relaxed", "phylip", "phylip-sequential")}
_INSERT_STATES = str.maketrans("", "", string.ascii_lowercase + ".")
_ANNOTATION_RECORDS = ("ss_pred", "ss_conf", "ss_dssp", "sa_dssp")  # of HH-suite
_AMBIGUOUS_BASES, _AMBIGUOUS_AMINO_ACIDS = "NRYKMSWBDHVX?", "XBJZ?"
_SAMPLED_SYMBOLS = 100_000
_BYTES_PER_SYMBOL = 8


def detect_alignment_format(lines: list[str], symbols: bool) -> str | None:
    """Returns "fasta", "stockholm", "clustal", "phylip", "lines" for one sequence per line, or None."""
    if any(line.startswith("# STOCKHOLM") for line in lines[:2]):
        return "stockholm"
    body = [line for line in map(str.strip, lines[count_comment_lines(lines) :]) if line]
    start = "\n".join(body[:2]) + "\n"
    if found := next((name for name, signature in _SIGNATURES.items() if signature.match(start)), None):
        return found
    if symbols:
        return "lines" if all(re.fullmatch("[A-Za-z*.-]+", line) for line in body) else None
    return "lines" if all(re.fullmatch("[A-Z*.-]{3,}", line) and len(line) == len(body[0]) for line in body) else None


def _parse_records(content: str, alignment_format: str) -> list[tuple[str, str]]:
    """The header and the sequence of each record."""
    if alignment_format == "lines":
        lines = (line.strip() for line in content.split("\n") if not line.startswith("#"))
        return [(str(number), line) for number, line in enumerate(filter(None, lines), start=1)]
    if alignment_format == "fasta":
        from Bio.SeqIO.FastaIO import SimpleFastaParser

        records = SimpleFastaParser(io.StringIO(content[content.index(">") :]))
        return [(header, sequence) for header, sequence in records if not header.startswith(_ANNOTATION_RECORDS)]
    from Bio import AlignIO

    errors = []
    for dialect in _BIOPYTHON_FORMATS.get(alignment_format, (alignment_format,)):
        try:
            alignment = AlignIO.read(io.StringIO(content.lstrip("\n")), dialect)
            if alignment_format == "phylip" and (length := int(content.split(None, 2)[1])) != len(alignment[0]):
                raise ValueError(f"its header declares {length} sites, but there are {len(alignment[0])}")
            return [(record.id, str(record.seq)) for record in alignment]
        except (ValueError, AssertionError, IndexError) as error:
            errors.append(error)
    raise InputError(f"the file is not one valid {alignment_format.title()} alignment: {errors[0]}")


def _stack_sequences(sequences: list[str]) -> np.ndarray:
    """A matrix of single symbols."""
    length = len(sequences[0]) if sequences else 0
    for number, sequence in enumerate(sequences, start=1):
        if len(sequence) != length:
            raise InputError(f"sequence {number} has {len(sequence)} symbols but the first has {length}; align them")
    if not length:
        raise InputError("the alignment has no sites")
    require_memory(_BYTES_PER_SYMBOL * len(sequences) * length, "the alignment")
    return np.array(sequences).view("U1").reshape(len(sequences), length)


def _find_insert_columns(sequences: list[str]) -> np.ndarray:
    """The columns that have lower case and no upper case. None count if case varies within any column."""
    symbols = _stack_sequences(sequences).view(np.uint32)
    has_lower, has_upper = (((symbols >= ord(first)) & (symbols <= ord(last))).any(0) for first, last in ("az", "AZ"))
    is_consistent = has_upper.any() and not (has_lower & has_upper).any()
    return ~has_upper & (has_lower | (symbols == ord(".")).all(0)) & is_consistent


def _remove_inserts(sequences: list[str], alignment_format: str, suffix: str) -> tuple[list[str], list[bool]]:
    """The match states of each sequence, and for each symbol of the first whether it is one.

    In plain FASTA, lower case can also be a repeat mask, and a full stop a gap.
    """
    has_equal_lengths = len(set(map(len, sequences))) == 1
    if alignment_format == "fasta" and (suffix in (".a2m", ".a3m") or not has_equal_lengths):
        matches = [sequence.translate(_INSERT_STATES) for sequence in sequences]
        if matches[0] and (suffix in (".a2m", ".a3m") or len(set(map(len, matches))) == 1):
            return matches, [bool(symbol.translate(_INSERT_STATES)) for symbol in sequences[0]]
    if alignment_format == "stockholm" or (alignment_format == "fasta" and any("." in row for row in sequences)):
        is_match = (~_find_insert_columns(sequences)).tolist()
        return ["".join(itertools.compress(sequence, is_match)) for sequence in sequences], is_match
    return sequences, [True] * len(sequences[0])


def _number_residues(header: str, sequence: str) -> list[int | None]:
    """The number of each residue, from the start in a header such as `name/24-286`, or from 1. A gap has none."""
    residue_range = re.match(r"\S*/(\d+)-\d+(\s|$)", header)
    counter = itertools.count(int(residue_range[1]) if residue_range else 1)
    return [None if symbol in "-." else next(counter) for symbol in sequence]


def _find_unknown_residues(inputs: np.ndarray, alphabet: Collection[str]) -> np.ndarray:
    """The mask of IUPAC ambiguity codes, except those in a model's `alphabet`."""
    sample = collections.Counter(alphabet or inputs.flat[:_SAMPLED_SYMBOLS].tolist())
    del sample["-"]
    is_nucleic = sum(sample[base] for base in "ACGTUN") > 0.9 * sample.total()
    codes = {*_AMBIGUOUS_BASES} if is_nucleic else {*_AMBIGUOUS_AMINO_ACIDS}
    if not is_nucleic and sum(sample[code] for code in "BJZ") > 0.02 * sample.total():
        codes = {"?"}  # an arbitrary alphabet, such as A and B
    return np.isin(inputs, sorted(codes.difference(alphabet)))


def read_alignment(path: Path, alignment_format: str, options: ReadOptions) -> Dataset:
    """Reads the match columns of an alignment as upper-case symbols, with "-" for gaps and "" for unknown residues."""
    with open_text(path, options.encoding) as text:
        records = _parse_records(text.read(), alignment_format)
    if not records:
        raise InputError("the alignment has no sequences")
    headers, sequences = ([record[index] for record in records] for index in range(2))
    matches, is_match = _remove_inserts(sequences, alignment_format, get_format_suffix(path))
    alphabet = (options.schema and options.schema.symbols) or ()
    inputs = _stack_sequences([sequence.upper().replace(".", "." if "." in alphabet else "-") for sequence in matches])
    if options.allows_missing:
        inputs[_find_unknown_residues(inputs, alphabet)] = ""
    note = "one sequence per line" if alignment_format == "lines" else f"{alignment_format.upper()} alignment"
    dataset = Dataset(
        inputs,
        notes=(note + ", without insert states" * (matches != sequences),),
        row_names=np.array(headers, object),
    )
    dataset = select_columns(dataset, options)
    numbers = _number_residues(headers[0], sequences[0])
    site_numbers = list(itertools.compress(numbers, is_match))
    return dataclasses.replace(
        dataset,
        residue_numbers=tuple(site_numbers[site] for site in dataset.source_columns or range(len(site_numbers))),
        reference_residues={number: code for number, code in zip(numbers, sequences[0].upper()) if number is not None},
    )


def read_bit_strings(path: Path, encoding: str) -> Dataset:
    """Reads one bit string per line, with one column per bit."""
    with open_text(path, encoding) as text:
        bits = _stack_sequences([sequence for _, sequence in _parse_records(text.read(), "lines")])
    if (invalid := np.flatnonzero(~np.isin(bits, ("0", "1")).all(1))).size:
        raise InputError(f"bit string {invalid[0] + 1} has a character other than 0 and 1")
    return Dataset((bits == "1").astype(np.uint8), notes=("one bit string per line",))
