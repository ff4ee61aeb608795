PYTHON ?= python3
BIN := .venv/bin
STACK_OPTIONS := $(if $(STACK_FOLDER),--folder "$(STACK_FOLDER)")

.PHONY: setup demo test test-stack lint stack stack-down stack-tools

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
	$(BIN)/pytest -m "not stack" -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

test-stack: setup stack-tools  ## Servers and a browser; needs Chromium on the PATH
	$(BIN)/pytest -m stack

stack-tools: .venv/installed  ## Only the stack's downloads: SeaweedFS and PostgreSQL
	@$(BIN)/python -m infra.stack tools

stack: .venv/installed  ## S3, PostgreSQL, MLflow and two Ray nodes, on loopback
	@$(BIN)/python -m infra.stack up $(STACK_OPTIONS)

stack-down:
	@$(BIN)/python -m infra.stack down $(STACK_OPTIONS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
