"""Escapes CSV cells that a spreadsheet would evaluate as formulas, and reverses that escape."""

import re

# Leading apostrophes are included so that no two texts have the same escaped form.
_FORMULA = re.compile(r"'*(\s*[=+@-]|[\t\r])")
_LITERAL = re.compile(r"-|[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def escape_formula(text: str) -> str:
    """Prefixes an apostrophe to text that starts like a formula. Numbers and a lone `-` are unchanged."""
    return f"'{text}" if _FORMULA.match(text) and not _LITERAL.fullmatch(text) else text


def unescape_formula(text: str) -> str:
    """The inverse of `escape_formula`."""
    return text[1:] if escape_formula(text[1:]) == text else text
