PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint check-install benchmark lock

demo: .venv/installed
	$(BIN)/claimsift demo

test: .venv/installed-test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: .venv/installed-test .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-install:
	PYTHON=$(PYTHON) .ci/check-install

benchmark: .venv/installed-test .venv/installed-benchmarks
	$(BIN)/python -m benchmarks --data $(DATA)

# Needs uv.
lock:
	uv pip compile --quiet --upgrade --universal --no-header --no-annotate --python-version 3.15 \
		--all-extras pyproject.toml --output-file requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint requirements.lock --editable .
	touch $@

.venv/installed-%: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint requirements.lock --editable '.[$*]'
	touch $@
