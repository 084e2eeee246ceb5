"""Runs the manual's `python` and `sh` blocks. Of `console` blocks, which need large data, it checks the flags."""

import doctest
import importlib
import inspect
import json
import pkgutil
import re
import runpy
import shlex
from pathlib import Path

import pytest

import hsrbm_jax

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = runpy.run_path(str(ROOT / "docs" / "build_reference.py"))
PUBLIC_OBJECTS = {
    name: value for objects in REFERENCE["list_public_objects"]().values() for name, value in objects.items()
}


def find_blocks(page, languages):
    return re.findall(rf"```({languages})\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def find_commands(block):
    return [shlex.split(line) for line in re.findall(r"\bhsrbm (\w+ .*)", block)]


def assert_distinct_units(run_directory):
    """Checks each layer that is no wider than its input."""
    metrics = json.loads((run_directory / "metrics.json").read_text())
    for index, filters in enumerate(hsrbm_jax.load(run_directory).filters):
        input_count, unit_count = filters.shape
        if unit_count <= input_count:
            assert metrics["duplicate_units"][index] == 0, run_directory
            assert metrics["idle_units"][index] <= 0.05 * unit_count, run_directory


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if find_blocks(page, "python|sh")], ids=lambda page: page.name)
def test_examples_run(page, hsrbm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for language, block in find_blocks(page, "python|sh"):
        if language == "python":
            exec(block, namespace)
        for command in find_commands(block) if language == "sh" else ():
            hsrbm(*command)
            assert all(Path(flag.removeprefix("--out=")).exists() for flag in command if flag.startswith("--out="))
    for path in tmp_path.rglob("metrics.json"):
        assert_distinct_units(path.parent)
    if "features" in namespace and "images" in namespace:
        models = [namespace[name] for name in ("model", "custom") if name in namespace]
        for model in models:
            assert hsrbm_jax.compute_max_cosine(model.weights[0]) <= 0.9
            assert (hsrbm_jax.encode(model, namespace["images"]).std(0) < 0.05).mean() <= 0.05


@pytest.mark.slow
def test_demo_has_distinct_units(hsrbm, tmp_path):
    (command,) = find_commands((ROOT / "Makefile").read_text())
    hsrbm(*command, "--noreport", f"--out={tmp_path}")
    assert_distinct_units(tmp_path)


def test_console_commands_have_valid_flags(hsrbm, monkeypatch):
    class ParsedError(Exception):
        pass

    def stop_command(*_, **__):
        raise ParsedError

    commands = [
        command for page in PAGES for _, block in find_blocks(page, "console") for command in find_commands(block)
    ]
    assert commands
    for command in commands:
        monkeypatch.setattr(f"hsrbm_jax.experiments.{command[0]}.start_jax", stop_command)
        with pytest.raises(ParsedError):
            hsrbm(*command)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_and_anchors_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


def test_api_reference_is_current():
    assert (ROOT / "docs" / "reference.md").read_text("utf-8") == REFERENCE["build_reference"]()


def test_public_functions_document_their_arguments_and_results():
    undocumented = []
    for name, function in PUBLIC_OBJECTS.items():
        if not inspect.isclass(function):
            signature = inspect.signature(function)
            arguments = function.__doc__.partition("Args:")[2].partition("Returns:")[0]
            documented = re.findall(r"\w+", " ".join(re.findall(r"^ +([\w*, ]+):", arguments, re.MULTILINE)))
            undocumented += [
                f"{name}({parameter})" for parameter in signature.parameters if parameter not in documented
            ]
            if signature.return_annotation is not None and "Returns:" not in function.__doc__:
                undocumented.append(f"{name}: Returns")
    assert undocumented == []


def test_docstring_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    modules = (importlib.import_module(info.name) for info in pkgutil.walk_packages(hsrbm_jax.__path__, "hsrbm_jax."))
    results = [doctest.testmod(module) for module in modules]
    assert sum(result.attempted for result in results) > 20
    assert sum(result.failed for result in results) == 0
