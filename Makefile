PYTHON ?= python3
BIN := .venv/bin

.PHONY: bench demo test lint schemas

demo: .venv/installed
	$(BIN)/cabbage demo

test: lint
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python -m benchmarks.peers $(ROWS)

schemas: .venv/installed
	$(BIN)/python contracts/write_schemas.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[local,dev]'
	touch $@
