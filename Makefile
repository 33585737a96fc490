PYTHON ?= python3
VENV ?= .venv
TOOLS ?= .tools
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
CREATE = $(CONDA) create --quiet --yes --override-channels --channel conda-forge --prefix $(abspath $(@D))
export MATRIXGEN_TEST_TOOLS := $(abspath $(TOOLS))
# The tests start Python and pip thousands of times. So a module is compiled when it is first imported, and then kept.
export PIP_COMPILE := 0
unexport PYTHONDONTWRITEBYTECODE

.PHONY: render quick test test-act test-downloads test-examples test-floors test-loading test-wine lint tools browser wine clean

render: $(VENV)/installed
	$(BIN)/matrixgen render
	$(BIN)/python docs/generate.py

quick: $(VENV)/installed-dev
	$(BIN)/pytest -q -n auto --dist worksteal -m 'not (slow or tools or downloads)'

test: lint tools
	$(BIN)/pytest -n auto --dist worksteal
	$(BIN)/matrixgen render --check

test-act test-downloads test-examples: $(VENV)/installed-dev tools $(addprefix $(TOOLS)/,act/installed python3.11/installed python3.12/installed)
	$(BIN)/pytest -m $(@:test-%=%)

test-wine: $(VENV)/installed-dev tools wine $(TOOLS)/windows/installed
	$(BIN)/pytest -m wine

test-loading: $(VENV)/installed-dev tools
	$(BIN)/pytest -m loading

test-floors: $(VENV)/installed-dev
	$(BIN)/python -m tests.floors

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(PIP) --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(PIP) --editable '.[dev]'
	touch $@ $(VENV)/installed

tools: $(TOOLS)/torch/installed browser
ifeq ($(and $(CONDA),$(filter Linux,$(shell uname))),)
	@echo "No micromamba, mamba or conda on Linux: tests that need nvcc, pwsh, dotnet or the linters will be skipped."
else
tools: $(TOOLS)/conda/installed $(TOOLS)/python3.9/installed
endif

$(TOOLS)/conda/installed: tests/conda-tools.txt
	rm -rf $(TOOLS)/conda
	$(CREATE) --file $<
	touch $@

$(TOOLS)/python%/installed:
	$(CREATE) python=$* pip
	touch $@

$(TOOLS)/act/installed:
	$(CREATE) act=0.2.87
	touch $@

# The client puts pip where Linux would have it, and Wine cannot tell lib from Lib.
$(TOOLS)/windows/installed:
	rm -rf $(@D)
	CONDA_OVERRIDE_WIN=10 $(CREATE) --platform win-64 python=3.11 pip powershell=7.5.4 dotnet-sdk=10
	cp -r $(@D)/lib/python3.11/site-packages $(@D)/Lib
	rm -r $(@D)/lib
	touch $@

# Only torch's two list parsers are used, so its dependencies stay out.
$(TOOLS)/torch/installed: | $(BIN)/python
	$(PIP) --no-deps --no-compile --upgrade --target $(TOOLS)/torch torch==2.13.0
	touch $@

# conda-forge has no Chromium. Debian's needs root, as in a CI container.
browser:
	@{ command -v chromium || command -v chromium-browser || command -v google-chrome; } >/dev/null \
	|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -qq --no-install-recommends chromium fonts-dejavu-core >/dev/null; } \
	|| echo "No Chromium: the tests of the report's page will be skipped."

wine:
	@{ command -v wine && command -v x86_64-w64-mingw32-gcc; } >/dev/null \
	|| { apt-get update -qq && apt-get install -qq --no-install-recommends wine wine64 gcc-mingw-w64-x86-64-win32 >/dev/null; }

clean:
	rm -rf $(VENV) $(TOOLS)
