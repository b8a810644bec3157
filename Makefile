# Each target sets up what it needs in $(VENV).
PYTHON ?= $(shell command -v python3.11 || command -v python3)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test slow peers lint format
demo: $(VENV)/.installed
	$(BIN)/xlnet-ernie demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

slow: $(VENV)/.installed-dev
	tests/distribution/loopback-only $(BIN)/pytest -m slow

peers: $(VENV)/.installed-dev $(VENV)/.installed-peers
	$(BIN)/pytest -m peers tests/peers

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --editable .
	@touch $@

$(VENV)/.installed-%: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --editable '.[$*]'
	@touch $@ $(VENV)/.installed
