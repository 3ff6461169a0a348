VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
INSTALLED := .venv/installed
SEED ?= 1
FAULTS ?= 1000

.PHONY: install test pods journeys chaos lint format docs demo bench histories upgrade lock

install: $(INSTALLED)

$(INSTALLED): .python-version pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt -e '.[sandbox]'
	touch $@

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m 'not journey' --ignore tests/pods

# Alone: a Traefik that is short of CPU lags by more than the 5 s that routers are given.
pods: install
	$(BIN)/pytest tests/pods

journeys: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m journey

chaos: install
	$(BIN)/python -m tests.chaos --seed $(SEED) --faults $(FAULTS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

docs: install
	$(BIN)/python -m temporal_rollouts.cli.reference > docs/reference.md

demo: install
	$(BIN)/python examples/demo.py

bench: install
	$(BIN)/python -m benchmarks $(if $(PEER),--peer $(PEER))

histories: install
	$(BIN)/pytest tests/cluster/record_histories.py

upgrade: install
	$(BIN)/pytest tests/cluster/upgrade.py

lock:
	uv pip compile --quiet --universal --python-version $(VERSION) --no-header --no-annotate \
		--all-extras --group dev pyproject.toml -o requirements-dev.txt
