PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := $(sort $(shell find app inputs models reports search workers -type f -not -path '*/__pycache__/*'))
# The editable install links file by file (mypy cannot see the other kind), so it is redone when the list changes.
LINKED := $(VENV)/.linked-$(firstword $(shell echo $(CURDIR) $(SOURCES) | cksum))
PIP := PYTHONWARNINGS='ignore:Editable installation' $(BIN)/pip
EDITABLE := --quiet --config-settings editable_mode=strict --editable

.PHONY: demo test test-all lint install

demo: install
	$(BIN)/treetune demo

test: install
	$(BIN)/pytest --numprocesses=2 --dist=loadgroup -m 'not slow'

test-all: test
	$(BIN)/pytest --numprocesses=2 --dist=loadgroup -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p treetune
	$(BIN)/lint-imports

install: $(LINKED)

$(VENV)/.installed: pyproject.toml setup.py
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(PIP) install --quiet --upgrade pip
	$(PIP) install $(EDITABLE) '.[dev]'
	touch $@

# Compiled here, or with PYTHONDONTWRITEBYTECODE set each of the tests' many processes would do it again.
$(LINKED): $(VENV)/.installed
	$(PIP) install --no-deps $(EDITABLE) .
	$(BIN)/python -m compileall -q build/__editable__.*
	rm -f $(VENV)/.linked-*
	touch $@
