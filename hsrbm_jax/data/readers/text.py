"""Detects the format of a text file from its first lines, and dispatches it to a reader."""

import dataclasses
import math
import re
from pathlib import Path

import numpy as np

from hsrbm_jax.data.dataset import Dataset, ReadOptions, convert_arrays
from hsrbm_jax.data.readers.alignments import detect_alignment_format, read_alignment, read_bit_strings
from hsrbm_jax.data.readers.arff import read_arff
from hsrbm_jax.data.readers.cells import convert_to_text
from hsrbm_jax.data.readers.delimited import parse_delimited
from hsrbm_jax.data.readers.features import convert_table
from hsrbm_jax.data.readers.labels import find_label_candidates
from hsrbm_jax.data.readers.layout import COMMENT, WHITESPACE, Layout, count_comment_lines, find_layout
from hsrbm_jax.data.readers.selection import select_columns
from hsrbm_jax.data.readers.streams import open_text
from hsrbm_jax.data.readers.table import Table
from hsrbm_jax.errors import InputError

_MAX_SAMPLED_LINES, _MIN_SAMPLED_LINES = 60, 8
_MAX_SAMPLED_CHARACTERS = 2**14
_MAX_COMMENT_LINES = 100_000
_MAX_LINE_LENGTH = 2**24
_LIBSVM_LINE = re.compile(r"[-+.\deE]+(\s+(qid|\d+):[-+.\deE]+)+\s*(#.*)?\s*")
_FER_EMOTIONS = np.array(["angry", "disgust", "fear", "happy", "sad", "surprise", "neutral"])


def read_first_lines(path: Path, encoding: str) -> list[str]:
    """The leading comments and the first lines after them. Fewer are read if they are long."""
    lines: list[str] = []
    line_count = character_count = 0
    with open_text(path, encoding) as text:
        while line := text.readline(_MAX_LINE_LENGTH):
            if len(line) == _MAX_LINE_LENGTH or ("\0" in line and (not lines or "\0" in lines[0])):
                cause = "a NUL character" if "\0" in line else f"more than {_MAX_LINE_LENGTH:,} characters"
                raise InputError(f"line {len(lines) + 1} has {cause}; if the file is text, set --encoding")
            lines.append(line.replace("\0", ""))
            if line_count or len(lines) > _MAX_COMMENT_LINES or not (line.isspace() or COMMENT.match(line)):
                line_count, character_count = line_count + 1, character_count + len(line)
            if line_count >= (_MAX_SAMPLED_LINES if character_count < _MAX_SAMPLED_CHARACTERS else _MIN_SAMPLED_LINES):
                break
    return lines


def detect_text_format(lines: list[str], options: ReadOptions) -> str:
    """Returns "arff", "libsvm", "bits", "fer", "delimited" or a format of `read_alignment`."""
    body = [line for line in map(str.strip, lines[count_comment_lines(lines) :]) if line]
    if not body:
        return "delimited"
    if body[0].lower().startswith("@relation"):
        return "arff"
    if any(":" in line and _LIBSVM_LINE.fullmatch(line) for line in body):
        return "libsvm"
    is_one_column = options.header == "yes" or (options.schema and options.schema.width == 1)
    if not is_one_column and all(re.fullmatch("[01]{2,}", line) and len(line) == len(body[0]) for line in body):
        return "bits"
    if alignment_format := detect_alignment_format(lines, options.symbols):
        return alignment_format
    is_fer = "pixels" in body[0].lower() and {"emotion", "pixels"} <= set(re.findall(r"\w+", body[0].lower()))
    return "fer" if is_fer else "delimited"


def detect_layout(lines: list[str], options: ReadOptions) -> Layout:
    return find_layout(lines, options.header, options.decimal, options.schema.columns if options.schema else None)


def read_text(path: Path, options: ReadOptions) -> Dataset:
    """Reads a text file of any supported format."""
    lines = read_first_lines(path, options.encoding)
    match text_format := detect_text_format(lines, options):
        case "delimited":
            return _read_delimited(path, detect_layout(lines, options), options)
        case "arff":
            return convert_table(read_arff(path, options), options).add_notes("ARFF format")
        case "libsvm":
            from hsrbm_jax.data.readers.libsvm import read_libsvm  # scikit-learn is slow to import

            return read_libsvm(path, options)
        case "bits":
            return select_columns(read_bit_strings(path, options.encoding), options)
        case "fer":
            names = tuple(re.findall(r"\w+", lines[0].lower()))
            layout = Layout(",", ".", names, 1, len(names), text_columns=(names.index("pixels"),))
            return _convert_fer_table(parse_delimited(path, layout, options))
    return read_alignment(path, text_format, options)


def _read_delimited(path: Path, layout: Layout, options: ReadOptions) -> Dataset:
    dataset = convert_table(parse_delimited(path, layout, options, find_label_candidates(layout, options)), options)
    delimiter = {WHITESPACE: "spaces", "\t": "tabs"}.get(layout.delimiter, repr(layout.delimiter))
    header = "with a header" if layout.names else "no header"
    note = f"separated by {delimiter}, {header}, data from line {layout.skipped_line_count + 1}"
    return dataset.add_notes(note + ", decimal commas" * (layout.decimal == ","))


def _convert_fer_table(table: Table) -> Dataset:
    pixel_cells = convert_to_text(table.cells[table.find_column("pixels")]).to_array()
    emotions = table.read_numbers(table.find_column("emotion"))
    rows = [np.array(cell.split(), np.int64) for cell in pixel_cells]
    side = math.isqrt(len(rows[0]))
    for row, (pixels, emotion) in enumerate(zip(rows, emotions)):
        if len(pixels) != side * side or not 0 <= pixels.min() <= pixels.max() <= 255 or emotion not in range(7):
            raise InputError(
                f"row {table.find_line_number(row)} needs an emotion from 0 to 6 and {side * side} pixels from 0 to 255"
            )
    images = np.array(rows, np.uint8).reshape(-1, side, side)
    faces = convert_arrays(images, _FER_EMOTIONS[emotions.astype(int)]).add_notes("FER-2013 layout")
    has_usage = "usage" in (table.names or ())
    usage = convert_to_text(table.cells[table.find_column("usage")]).to_array() if has_usage else np.array([], str)
    if "Training" not in usage:
        return faces
    train, validation, test = (faces.take(usage == name) for name in ("Training", "PublicTest", "PrivateTest"))
    return dataclasses.replace(train, validation=validation or None, test=test or None)
