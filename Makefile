PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Idle BLAS threads would spin on the other worker's core.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2

.PHONY: demo test extended-test quick-test lint docs

demo: $(VENV)/installed
	$(BIN)/hsrbm train --data=digits --hidden=64 --penalty=hybrid

test: $(VENV)/installed
	$(PYTEST) -m "not extended"

extended-test: $(VENV)/installed
	$(PYTEST) -m extended

quick-test: $(VENV)/installed
	$(PYTEST) -m "not slow"

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed
	$(BIN)/python docs/build_reference.py > docs/reference.md
	$(BIN)/python -m hsrbm_jax.experiments.flag_reference > docs/flags.md

# --clear discards what a failed installation, or another Python version, left behind.
$(VENV)/installed: pyproject.toml requirements.txt .python-version
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet --no-compile --editable ".[test,lint]"
	touch $@
