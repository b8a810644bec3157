# Each target sets up what it needs in $(VENV).
PYTHON ?= $(shell command -v python3.11 || command -v python3)
VENV ?= .venv
BIN := $(VENV)/bin
STOCK := $(VENV)/stock

.PHONY: demo test slow peers stock stock-ops image lint format
demo: $(VENV)/.installed
	$(BIN)/xlnet-ernie demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

slow: $(VENV)/.installed-dev
	tests/distribution/loopback-only $(BIN)/pytest -m slow

peers: $(VENV)/.installed-dev $(VENV)/.installed-peers
	$(BIN)/pytest -m peers tests/peers

stock: $(VENV)/.installed-dev $(STOCK)/.ready
	STOCK_PYTHON=$(STOCK)/bin/python $(BIN)/pytest -m stock tests/stock

stock-ops: $(STOCK)/.ready
	$(STOCK)/bin/python -I tests/stock/stock_side.py ops > $(STOCK)/ops.txt
	mv $(STOCK)/ops.txt xlnet_ernie/exporting/stock_ops.txt

image: $(VENV)/.installed
	$(BIN)/python serving/check_image.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint Dockerfile

format: $(VENV)/.installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# An environment of its own, with the stock server's libraries and without this package.
$(STOCK)/.ready: tests/stock/requirements.txt
	$(PYTHON) -m venv $(STOCK)
	$(STOCK)/bin/pip install --no-compile --requirement $<
	@touch $@

$(VENV)/.installed: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --editable .
	@touch $@

$(VENV)/.installed-%: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --editable '.[$*]'
	@touch $@ $(VENV)/.installed
