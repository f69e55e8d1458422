PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint bench soak clean

demo: $(VENV)/ready
	$(BIN)/python examples/demo.py

test: $(VENV)/ready-dev
	$(BIN)/python -m pytest -n 2 --dist loadfile

lint: $(VENV)/ready-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.speed
	.venv-bench/bin/python -m benchmarks.scale
	.venv-bench/bin/python -m benchmarks.spill

soak: $(VENV)/ready-dev
	$(BIN)/python -m benchmarks.soak
	$(BIN)/python -m benchmarks.soak_writers

clean:
	rm -rf .venv .venv-bench build dist *.egg-info

$(VENV)/ready: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/ready-dev: $(VENV)/ready
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

.venv-bench/ready: setup.cfg benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet --editable ".[all]" -r benchmarks/requirements.txt
	touch $@
