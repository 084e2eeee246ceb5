"""Reads ARFF files. SciPy parses the header; it would infer the quoting of all rows from the first."""

import io
import re
from pathlib import Path

from hsrbm_jax.data.dataset import ReadOptions
from hsrbm_jax.data.readers.cells import Text
from hsrbm_jax.data.readers.delimited import parse_delimited
from hsrbm_jax.data.readers.layout import Layout
from hsrbm_jax.data.readers.streams import open_text
from hsrbm_jax.data.readers.table import Table
from hsrbm_jax.errors import InputError


def read_arff_header(path: Path, encoding: str) -> tuple[Layout, set[int]]:
    """The layout of the data section, which is delimited text, and the indices of the nominal attributes."""
    from scipy.io import arff

    with open_text(path, encoding) as text:
        content = text.read()
    marker = re.search(r"(?im)^@data.*\n", content)
    if not (marker and (first_row := re.compile(r"(?m)^[^%\n]").search(content, marker.end()))):
        raise InputError("the ARFF file has no rows after a line @data")
    if first_row[0] == "{":
        raise InputError("sparse ARFF files are not supported; save the data as dense ARFF or as LIBSVM")
    try:
        metadata = arff.loadarff(io.StringIO(header := content[: marker.end()]))[1]
    except (NotImplementedError, arff.ArffError) as error:
        raise InputError(f"the ARFF header must declare numeric, nominal or date attributes: {error}") from error
    types = metadata.types()
    layout = Layout(
        ",",
        ".",
        tuple(metadata.names()),
        header.count("\n"),
        len(types),
        text_columns=tuple(index for index, name in enumerate(types) if name != "numeric"),
        quote='"' if re.compile(r'(?m)^[^%\n\']*"').search(content, marker.end()) else "'",
        comment_prefix="%",
    )
    return layout, {index for index, name in enumerate(types) if name == "nominal"}


def read_arff(path: Path, options: ReadOptions) -> Table:
    """Reads a dense file. A nominal attribute is categorical even if its values are numbers."""
    layout, nominal_columns = read_arff_header(path, options.encoding)
    table = parse_delimited(path, layout, options)
    table.cells = {
        index: Text(cells.values, cells.codes, is_nominal=True).clear_values({"?"})
        if isinstance(cells, Text) and index in nominal_columns
        else cells
        for index, cells in table.cells.items()
    }
    return table
