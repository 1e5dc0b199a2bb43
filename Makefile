# Each target sets up what it needs in .venv, so a fresh machine needs only Python and make.
PYTHON ?= python3
WORKERS ?= 2
BIN := .venv/bin
UV := $(BIN)/uv --quiet
PYTEST := -m pytest --numprocesses $(WORKERS) --dist loadfile
OLDEST := .venv/oldest
ARM := .venv/arm
# Emulation is slow, so these are only the tests of machine code: not those of its cache, nor those that need JAX.
ARM_TESTS := tests/kernels/test_threads.py tests/network tests/formula tests/rules/test_rules.py tests/rules/test_own_rules.py

.PHONY: demo test test-oldest test-arm lint docs bench

demo: .venv/installed
	$(BIN)/downslope compare demo

# For each of the three, TESTS may name some tests, or pytest's options.
test: .venv/installed-dev
	$(BIN)/python $(PYTEST) $(TESTS)

test-oldest: $(OLDEST)/installed
	$(OLDEST)/bin/python $(PYTEST) $(TESTS)

test-arm: $(ARM)/installed
	PYTHONPATH=$(CURDIR)/src:$(CURDIR)/$(ARM)/packages $(ARM)/python $(PYTEST) $(or $(TESTS),$(ARM_TESTS))

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python docs/make_api.py > docs/api.md

# TABLES names a folder of real tables, for the benchmarks that need them.
bench: .venv/installed-dev
	$(BIN)/python -m pip install --quiet --editable ".[bench]"
	$(BIN)/python -m benchmarks $(TABLES)

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(BIN)/uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed

# Only what users install is held at its lower bound. The tests' own tools are the newest that fit beside it.
$(OLDEST)/installed: pyproject.toml | $(BIN)/uv
	$(UV) venv --clear --python $(BIN)/python $(OLDEST)
	$(UV) pip compile pyproject.toml --extra torch --extra dask --resolution lowest-direct --no-deps -o $(OLDEST)/bounds.txt
	$(UV) pip install --python $(OLDEST) --constraint $(OLDEST)/bounds.txt --editable ".[test]"
	touch $@

# The tests check against torch, and 2.9 is the last whose wheel for ARM comes without CUDA.
$(ARM)/installed: pyproject.toml .ci/arm-python | $(BIN)/uv
	.ci/arm-python $(ARM)
	$(UV) pip install --target $(ARM)/packages --requirements pyproject.toml "torch==2.9.*" pytest-xdist \
		--python-platform aarch64-manylinux_2_28 --python-version $$($(ARM)/python --version | cut -d " " -f 2)
	touch $@
