# Needs only Python 3.11 or later, make and git. Each target installs what it needs into $(VENV).
PYTHON ?= python3
VENV ?= .venv
DEMO ?= demo
# Passed on to pytest or to the benchmarks: make test ARGS="-k hrf", make bench ARGS=hrf
ARGS ?=

BIN = $(abspath $(VENV))/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST = $(BIN)/python -m pytest -n 2 --dist loadfile

.PHONY: demo test test-slow test-wheel lint bench gpu containers
.NOTPARALLEL:

demo: $(VENV)/has-app
	test -d "$(DEMO)/bids" || { rm -rf "$(DEMO)/partial" \
		&& $(BIN)/python -m bidsapp.simulate "$(DEMO)/partial" && mv "$(DEMO)/partial" "$(DEMO)/bids"; }
	$(BIN)/bidsapp "$(DEMO)/bids" "$(DEMO)/out" participant
	$(BIN)/bidsapp "$(DEMO)/bids" "$(DEMO)/out" group
	@echo "Open these reports in a browser:" && ls "$$(cd "$(DEMO)/out" && pwd)"/*.html

test: $(VENV)/has-dev
	$(PYTEST) $(ARGS)

test-slow: $(VENV)/has-dev
	$(PYTEST) -m slow $(ARGS)

test-wheel:
	PYTHON="$(PYTHON)" sh .ci/wheel

lint: $(VENV)/has-dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-bench
	$(BIN)/python -m tests.benchmarks $(ARGS)

gpu: $(VENV)/has-cuda
	$(BIN)/python -m tests.gpu $(ARGS)

containers:
	bash containers/build.sh

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv "$(VENV)"

$(VENV)/has-app: pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	$(INSTALL) --editable .
	touch $@

$(VENV)/has-dev $(VENV)/has-cuda: $(VENV)/has-%: $(VENV)/has-app
	$(INSTALL) --editable ".[$*]"
	touch $@

$(VENV)/has-bench: $(VENV)/has-dev
	$(INSTALL) "pip>=25.1"
	$(INSTALL) --group bench
	touch $@
