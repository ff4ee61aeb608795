PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-stack lint

setup: .venv/installed  ## The environment, and the weights that the demo and the tests need
	@$(BIN)/python -c "from runner.encoders.checkpoints import find_checkpoint as find; \
	[find(model).weights() for model in ('ViT-B-32', 'RN50', 'timm:resnet18.a1_in1k')]"

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and \
	'clipskew needs Python 3.11 or newer: make PYTHON=python3.11')"
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]"
	@touch $@

demo: setup
	$(BIN)/clipskew run demo

test: setup
	$(BIN)/pytest -m "not stack"

test-stack: setup  ## Servers and a browser; needs Chromium and SeaweedFS on the PATH
	$(BIN)/pytest -m stack

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
