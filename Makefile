PYTHON ?= python3
VENV ?= .venv
TOOLS ?= .tools
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
BIN := $(VENV)/bin
export MATRIXGEN_TEST_TOOLS := $(abspath $(TOOLS))

.PHONY: render test test-downloads lint tools clean

render: $(VENV)/installed
	$(BIN)/matrixgen render
	$(BIN)/matrixgen render examples/saxpy/matrixgen.toml

test: lint tools
	$(BIN)/pytest -n auto --dist worksteal
	$(BIN)/matrixgen render --check
	$(BIN)/matrixgen render --check examples/saxpy/matrixgen.toml

test-downloads: $(VENV)/installed-dev tools
	$(BIN)/pytest -m downloads

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/installed

tools: $(TOOLS)/torch/installed
ifeq ($(and $(CONDA),$(filter Linux,$(shell uname))),)
	@echo "No micromamba, mamba or conda on Linux: tests that need nvcc, pwsh, dotnet or the linters will be skipped."
else
tools: $(TOOLS)/conda/installed
endif

$(TOOLS)/conda/installed: tests/conda-tools.txt
	rm -rf $(TOOLS)/conda
	$(CONDA) create --quiet --yes --prefix $(abspath $(TOOLS))/conda --override-channels --channel conda-forge --file $<
	touch $@

# Only torch's two list parsers are used, so its dependencies stay out.
$(TOOLS)/torch/installed: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --no-compile --upgrade --target $(TOOLS)/torch torch==2.13.0
	touch $@

clean:
	rm -rf $(VENV) $(TOOLS)
