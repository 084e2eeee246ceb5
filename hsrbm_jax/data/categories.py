"""Maps class labels and symbols to names and indices."""

import collections
import decimal
import unicodedata
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int, Shaped

from hsrbm_jax.errors import InputError

_MAX_CODE_LENGTH = 2
_MAX_SORTED_TEXT_BYTES = 64


def factorize_values(values: Shaped[np.ndarray, "*shape"]) -> tuple[list, Int[np.ndarray, "*shape"]]:
    """The sorted distinct values, and each value's index among them."""
    if values.dtype.kind in "biuf" or (values.dtype.kind == "U" and values.itemsize <= _MAX_SORTED_TEXT_BYTES):
        distinct, indices = np.unique(values, return_inverse=True)
        return distinct.tolist(), indices.reshape(values.shape)
    # `np.unique` would copy the array several times, with every string padded to the longest.
    items = values.ravel().tolist()
    index_of = {item: index for index, item in enumerate(sorted(set(items)))}
    return list(index_of), np.fromiter(map(index_of.__getitem__, items), int, len(items)).reshape(values.shape)


def factorize_names(values: Shaped[np.ndarray, "*shape"]) -> tuple[list[str], Int[np.ndarray, "*shape"]]:
    """`factorize_values` with the distinct values as text. The name of 1.0 is "1"."""
    distinct, indices = factorize_values(np.asarray(values))
    names = [str(int(value)) if isinstance(value, float) and value.is_integer() else str(value) for value in distinct]
    # macOS stores é as two code points, and other systems as one.
    return [unicodedata.normalize("NFC", name) for name in names], indices


def _parse_number(text: str) -> decimal.Decimal:
    """NaN, which equals nothing, if `text` is not a number."""
    return decimal.Context(traps=[]).create_decimal(text)


def _normalize_class_name(name: str) -> str:
    """Removes differences in case, character width and a final full stop.

    Numeric codes are unchanged, and short codes such as AA and Aa retain their case.
    """
    word = unicodedata.normalize("NFKC", name).removesuffix(".")
    if not any(map(str.isalpha, word)) or _parse_number(word).is_finite():
        return name
    return word.casefold() if len(word) > _MAX_CODE_LENGTH or word.casefold() == "no" else word


def _is_case_significant(spellings: Sequence[str]) -> bool:
    """Whether several spellings have capitals inside a word, as the genotypes AaBb and aaBB do."""
    irregular = {
        name for name in spellings if name not in (name.lower(), name.upper(), name.title(), name.capitalize())
    }
    return len({name.removesuffix(".") for name in irregular}) > 1


def merge_spellings(names: Sequence[str], counts: Sequence[int]) -> tuple[str, ...]:
    """One of `names` for each normalised form: the spelling with the highest count. The order is preserved."""
    row_counts: collections.Counter[str] = collections.Counter()
    for name, row_count in zip(names, counts):
        row_counts[name] += row_count
    variants = collections.defaultdict(list)
    for name in row_counts:
        variants[_normalize_class_name(name)].append(name)
    class_names = set()
    for normalized, spellings in variants.items():
        spellings.sort(key=lambda name: (-row_counts[name], name != normalized))
        class_names.update(spellings if len(spellings) > 1 and _is_case_significant(spellings) else spellings[:1])
    return tuple(name for name in row_counts if name in class_names)


def find_class_names(labels: Shaped[np.ndarray, "rows"]) -> tuple[str, ...]:
    """The sorted class names. Spellings with one normalised form are one class, named by the most frequent."""
    names, indices = factorize_names(labels)
    return merge_spellings(names, np.bincount(indices).tolist())


def match_categories(names: Sequence[str], categories: Sequence[str], *, normalize: bool) -> list[int]:
    """The index of each name in `categories`, or −1.

    Without an exact match, a name takes the only category with its numeric value (1 and 01) or, if `normalize`, with
    its normalised class name.
    """
    index_of = {category: index for index, category in enumerate(categories)}
    if all(name in index_of for name in names):
        return [index_of[name] for name in names]

    def compute_key(name: str) -> object:
        number = _parse_number(name)
        return number if number.is_finite() else _normalize_class_name(name) if normalize else name

    index_of_key: dict[object, int] = {}
    for index, key in enumerate(map(compute_key, categories)):
        index_of_key[key] = -1 if key in index_of_key else index
    return [index_of[name] if name in index_of else index_of_key.get(compute_key(name), -1) for name in names]


def encode_categories(
    values: Shaped[np.ndarray, "*shape"], categories: Sequence[str], *, is_label: bool
) -> Int[np.ndarray, "*shape"]:
    """The index of each value in `categories`, by `match_categories`. Rejects a value without a match."""
    names, indices = factorize_names(values)
    if -1 in (matches := match_categories(names, categories, normalize=is_label)):
        name = names[matches.index(-1)]
        raise InputError(f"the {'label' if is_label else 'symbol'} {name!r} does not occur in the training data")
    return np.array(matches, np.int32)[indices]
