"""Prints the API reference, which is made from the docstrings: `python docs/build_reference.py > docs/reference.md`."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import hsrbm_jax
from hsrbm_jax import estimators, sequences
from hsrbm_jax.runs import plots

_HEADER = """# API reference

Generated from the docstrings by `make docs`. The [API guide](api.md) has examples.
"""
_SECTION_TITLES = ("Args", "Attributes", "Returns", "Yields", "Raises")


def list_public_objects() -> dict[str, dict[str, Any]]:
    """The public functions and classes of each documented module, by name."""
    names = {
        hsrbm_jax: hsrbm_jax.__all__,
        estimators: estimators.__all__,
        sequences: sequences.__all__,
        plots: [name for name in vars(plots) if name.startswith("plot_")],
    }
    return {
        module.__name__: {
            name: value for name in sorted(exported, key=str.lower) if callable(value := getattr(module, name))
        }
        for module, exported in names.items()
    }


def list_methods(class_: type) -> Iterator[tuple[str, Any]]:
    """The documented public methods that this package defines on `class_`, or on a base that is not exported."""
    exported = {value for objects in list_public_objects().values() for value in objects.values()} - {class_}
    for name, method in inspect.getmembers(class_, inspect.isroutine):
        owner = next(base for base in class_.__mro__ if name in vars(base))
        is_ours = getattr(method, "__module__", None) and method.__module__.startswith("hsrbm_jax")
        if is_ours and method.__doc__ and not name.startswith("_") and owner not in exported:
            yield name, method


def format_signature(name: str, value: Any) -> str:
    """The call signature without annotations. Defaults that have no short literal are shown as `...`."""
    if inspect.isclass(value) and issubclass(value, Exception):
        return name
    parts = []
    for parameter in inspect.signature(value).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        text = str(parameter.replace(annotation=parameter.empty, default=parameter.empty))
        if (default := parameter.default) is not parameter.empty:
            text += "=" + (repr(default) if isinstance(default, str | int | float | tuple | None) else "...")
        parts.append(text)
    return f"{name}({', '.join(part for part in parts if part != 'self')})"


def format_docstring(docstring: str) -> str:
    """Converts Google-style sections to lists, and doctests to code blocks."""
    blocks = []
    for block in inspect.cleandoc(docstring).split("\n\n"):
        title, _, body = block.partition(":\n")
        if ">>>" in block:
            example = textwrap.dedent(re.sub(r"\AExamples?:\n", "", block))
            blocks.append(f"```pycon\n{example}\n```")
        elif title in ("Returns", "Yields"):
            blocks.append(f"**{title}:** {' '.join(body.split())}")
        elif title in _SECTION_TITLES:
            entries = (" ".join(entry.split()).partition(": ") for entry in re.split(r"\n    (?=\S)", body))
            blocks.append("\n".join([f"**{title}:**", *(f"- `{name}`: {text}" for name, _, text in entries)]))
        else:
            blocks.append(block)
    return "\n\n".join(blocks)


def build_reference() -> str:
    """The text of docs/reference.md."""
    blocks = [_HEADER.strip()]
    for module_name, objects in list_public_objects().items():
        blocks += [f"## {module_name}", ", ".join(f"`{name}`" for name in objects)]
        for name, value in objects.items():
            blocks += [f"### {name}", f"`{format_signature(name, value)}`", format_docstring(value.__doc__)]
            for method_name, method in list_methods(value) if inspect.isclass(value) else ():
                blocks += [
                    f"#### `{format_signature(f'{name}.{method_name}', method)}`",
                    format_docstring(method.__doc__),
                ]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    print(build_reference(), end="")
