# Each target sets up what it needs in $(VENV).
PYTHON ?= $(shell command -v python3.11 || command -v python3)
VENV ?= .venv
BIN := $(VENV)/bin
STOCK := $(VENV)/stock
WHEEL := $(VENV)/wheel
OLDEST := $(VENV)/oldest
NEWEST := $(VENV)/newest
PARALLEL := --numprocesses auto --maxprocesses 4 --dist loadfile
INSTALL := $(BIN)/pip install --constraint constraints.txt --editable

.PHONY: demo test integration slow scale docs site wheel peers hub stock oldest stock-ops image lint format constraints
demo: $(VENV)/.installed
	$(BIN)/xlnet-ernie demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest $(PARALLEL)

integration: $(VENV)/.installed-dev
	$(BIN)/pytest $(PARALLEL) -m 'integration and not slow'

slow: $(VENV)/.installed-dev
	tests/training/loopback-only $(BIN)/pytest -m slow

scale: $(VENV)/.installed-dev
	tests/training/loopback-only $(BIN)/pytest -m scale tests/storage tests/beam

docs: $(VENV)/.installed-dev
	$(BIN)/pytest -m docs tests/docs

site: $(VENV)/.installed-dev
	$(BIN)/mkdocs build --strict

# The wheel is built from the source distribution, so nothing left in build/ can get into it.
wheel: $(VENV)/.installed-dev
	rm -rf $(WHEEL)
	$(BIN)/python -m build --quiet --outdir $(WHEEL)/dist
	$(PYTHON) -m venv $(WHEEL)
	$(WHEEL)/bin/pip install --no-compile $(WHEEL)/dist/*.whl
	$(WHEEL)/bin/pip check
	cd $(WHEEL) && test -f lib/*/site-packages/xlnet_ernie/py.typed && bin/xlnet-ernie demo > demo.txt
	awk '{ print } /labels alone/ { alone = $$NF } /unlabelled docstrings/ { paid = $$NF > alone + 0.1 } END { exit !paid }' $(WHEEL)/demo.txt

peers: $(VENV)/.installed-dev $(VENV)/.installed-peers
	$(BIN)/pytest -m peers tests/peers

hub: $(VENV)/.installed-dev $(VENV)/.installed-peers
	$(BIN)/pytest -m hub -q tests/peers/test_hub_models.py

stock: $(VENV)/.installed-dev $(STOCK)/.ready
	STOCK_PYTHON=$(STOCK)/bin/python $(BIN)/pytest -m stock tests/stock

# TPUs need TensorFlow 2.20, so training is tested under its ordinary build too.
oldest: $(OLDEST)/.ready
	$(OLDEST)/bin/pytest tests/training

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
	$(BIN)/hadolint Dockerfile serving/stock.Dockerfile

format: $(VENV)/.installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

constraints:
	$(PYTHON) -m venv --clear $(NEWEST)
	$(NEWEST)/bin/pip install --no-compile --editable '.[dev]'
	$(NEWEST)/bin/pip freeze --exclude-editable > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# An environment of its own, with the stock server's libraries and without this package.
$(STOCK)/.ready: tests/stock/requirements.txt
	$(PYTHON) -m venv $(STOCK)
	$(STOCK)/bin/pip install --no-compile --requirement $<
	@touch $@

$(OLDEST)/.ready: setup.cfg
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/pip install --no-compile --editable . 'tensorflow==2.20.*' pytest hypothesis
	@touch $@

$(VENV)/.installed: setup.cfg constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

$(VENV)/.installed-%: setup.cfg constraints.txt | $(BIN)/pip
	$(INSTALL) '.[$*]'
	@touch $@ $(VENV)/.installed
