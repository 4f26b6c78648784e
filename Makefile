PYTHON ?= python3
VENV ?= .venv
DJANGO ?= Django
JOBS ?= auto
PORT ?= 8000

BIN := $(VENV)/bin
NPM := tests/sockets/npm
MANUAL := $(VENV)/.group-docs docs/tools/node_modules
INTEGRATION := browser or redis or node
# ONLY and SKIP are expressions of markers, which narrow what a command runs.
CHOSEN := $(if $(ONLY), and ($(ONLY)))$(if $(SKIP), and not ($(SKIP)))
PYTEST := $(BIN)/pytest --numprocesses $(JOBS) --maxprocesses 8 --dist worksteal
DATABASE := $(or $(TEST_DATABASE),sqlite)
# The tests that run mypy do so on SQLite alone.
FOR_SLOW := test $(patsubst sqlite,lint,$(DATABASE))
NEEDS := test lint llm postgresql mysql integration docs package

# Without bytecode, each of the hundreds of processes that tests start compiles all that it imports.
unexport PYTHONDONTWRITEBYTECODE

# $(call groups,a b) names the files that say "these groups of pyproject.toml are installed".
groups = $(patsubst %,$(VENV)/.group-%,$(subst postgresql,$(DRIVER),$(filter-out sqlite,$(1))))
# Django prefers psycopg 3, so psycopg2 needs a virtualenv of its own.
DRIVER := $(if $(filter .venv-psycopg2,$(VENV)),psycopg2,postgresql)
ON_PSYCOPG2 := tests/database tests/queue tests/worker/test_worker.py tests/execution/test_timeouts.py
ON_PSYCOPG2 += tests/workflows/test_crashes.py $(patsubst %,tests/faults/test_%.py,lost_replies pgbouncer restarts watchdog)
ON_PSYCOPG2 += tests/sockets/test_transports.py::test_a_notification_spares_the_wait_for_a_poll

.PHONY: help demo test test-slow test-both test-integration test-llm test-package test-projects test-all
.PHONY: test-psycopg2 lint format docs reference bench chaos install ci
.NOTPARALLEL:

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-17s %s\n", $$1, $$2 }' Makefile

demo: $(call groups,demo) ## Run the example shop on SQLite (PORT=8000)
	@exec $(BIN)/python example_project/manage.py demo --port $(PORT)

test: $(call groups,test $(DATABASE)) ## Run the tests on SQLite, or on TEST_DATABASE=postgresql or mysql
	$(PYTEST) -m "not (slow or $(INTEGRATION) or package)$(CHOSEN)" $(ARGS)

test-slow: $(call groups,$(FOR_SLOW)) ## Run the tests that take seconds each, on the same choice of database
	$(PYTEST) -m "slow and not ($(INTEGRATION) or package)$(CHOSEN)" $(ARGS)

test-both: $(call groups,$(FOR_SLOW)) ## Run the quick tests and the slow ones together
	$(PYTEST) -m "not ($(INTEGRATION) or package)$(CHOSEN)" $(ARGS)

test-integration: $(call groups,test integration $(DATABASE)) $(NPM)/node_modules ## Run the tests that need Chromium, Redis or Node
	$(PYTEST) -m "($(INTEGRATION)) and not package$(CHOSEN)" $(ARGS)

test-llm: $(call groups,test llm $(DATABASE)) ## Run the tests of pydantic-ai and the OpenAI Agents SDK
	$(PYTEST) tests/llm -m "not package$(CHOSEN)" $(ARGS)

test-package: $(call groups,test integration package) $(MANUAL) ## Test the built package and manual, as a newcomer
	$(PYTEST) -m "package$(CHOSEN)" $(ARGS)

test-projects: $(call groups,test projects mysql) ## Test the built wheel in other people's projects, such as Wagtail's
	$(PYTEST) --dist loadfile --timeout 600 tests/projects -m "not package$(CHOSEN)" $(ARGS)

test-psycopg2: ## Repeat on psycopg2 the tests that depend most on the driver
	$(MAKE) test-both VENV=.venv-psycopg2 TEST_DATABASE=postgresql ARGS='$(ON_PSYCOPG2) $(ARGS)'

test-all: ## Run every test on every database; needs what `make ci` needs, and micromamba
	bash .ci/run --all

lint: $(call groups,lint) ## Check style, the direction of imports, and types
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	cd example_project && $(abspath $(BIN))/mypy

format: $(call groups,lint) ## Fix what can be fixed of the style
	$(BIN)/ruff check --fix --exit-zero
	$(BIN)/ruff format

docs: $(MANUAL) ## Build the manual into site/
	$(BIN)/mkdocs build --strict

reference: ## Write docs/reference.md from the docstrings
	$(PYTHON) docs/tools/reference.py

bench: $(call groups,test postgresql $(DATABASE)) ## Measure speed and memory
	$(BIN)/python -m tests.benchmarks $(ARGS)

chaos: $(call groups,test postgresql mysql) ## Check the guarantees under faults, on servers of its own (ARGS=--help)
	$(BIN)/python -m tests.chaos $(ARGS)

install: $(call groups,$(NEEDS)) ## Install now what the other commands install when they need it

ci: ## Run the checks for a change; needs PostgreSQL, MariaDB and Redis on this machine
	bash .ci/run

$(VENV)/.package: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed. Name one: make PYTHON=python3.12 ...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check "pip>=25.1"
	$(BIN)/pip install --quiet --disable-pip-version-check --editable . "$(DJANGO)"
	@touch $@

$(VENV)/.group-%: $(VENV)/.package
	$(BIN)/pip install --quiet --disable-pip-version-check --group $*
	@touch $@

%/node_modules: %/package-lock.json
	cd $* && npm ci --loglevel error
	@touch $@
