PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile
BENCHMARKS ?= sampling server store gate demo

.PHONY: setup demo test test-all lint docs bench

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --upgrade pip
	$(BIN)/python -m pip install --no-compile --constraint constraints.txt --editable . --group dev
	touch $@

demo: setup
	$(BIN)/etude demo demo

# Many tests start a Python of their own, which without cached bytecode compiles its libraries anew.
test test-all: export PYTHONDONTWRITEBYTECODE =
test: setup
	$(PYTEST) -m "not slow and not real_model"

test-all: setup
	$(PYTEST)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(BIN)/python -m tests.manual_tables

bench: setup
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --group bench
	set -e; for name in $(BENCHMARKS); do echo "== $$name"; $(BIN)/python -m benchmarks.$$name; done
