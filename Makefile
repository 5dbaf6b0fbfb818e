# The version in .python-version if it is installed. A pyenv shim can exist and still fail to run.
PINNED_PYTHON := python$(shell cat .python-version)
PYTHON ?= $(shell $(PINNED_PYTHON) -c '' 2>/dev/null && echo $(PINNED_PYTHON) || echo python3)
BIN := .venv/bin
# uv leaves libraries uncompiled, and with this set every process would compile them again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow pytest kernels lint programs

# One published claim in the demo is false, so status 1 (something refuted) is its right outcome.
demo: .venv/installed
	@$(BIN)/progverify verify examples.pendulum examples.pirl_aalborg; test $$? -eq 1

test:
	$(MAKE) --jobs=3 lint pytest

# Every proof forks, and a fork of a process that has imported torch takes three times as long.
# So the tests that import large libraries have their own pytest session.
LARGE_IMPORT_TESTS := tests/importers tests/learn tests/web tests/workers/test_cluster.py \
	tests/acceptance/test_docs.py
PYTEST := $(BIN)/pytest -n auto --dist worksteal

pytest: .venv/installed-dev programs kernels
	$(PYTEST) $(addprefix --ignore=,$(LARGE_IMPORT_TESTS)); status=$$?; \
		$(PYTEST) $(LARGE_IMPORT_TESTS) && exit $$status

test-slow: .venv/installed-dev programs kernels
	$(PYTEST) -m slow

kernels: .venv/installed-dev
	$(BIN)/python -m tests.compile_kernels

# The tests drive in the real simulator, use the page in a real browser, and compile the exported C.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
programs:
	@test -d "$${TORCS_DATA_DIR:-/usr/share/games/torcs}/tracks" && which chromedriver cc >/dev/null || { \
		$(SUDO) apt-get -qq update && $(SUDO) apt-get -qq install --yes --no-install-recommends \
		torcs torcs-data chromium chromium-driver gcc libc6-dev; }

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# uv installs torch's 3 GB several times faster than pip does.
$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv

.venv/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --editable .
	$(BIN)/python -m compileall -q progverify
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]'
	$(BIN)/python -m compileall -q progverify
	touch $@ .venv/installed
