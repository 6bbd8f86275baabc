PYTHON ?= python3
BIN := .venv/bin
BENCH ?= lifecycle
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --no-deps
LOCK := uv pip compile pyproject.toml --universal --python-version 3.11 --generate-hashes --no-header --no-annotate --quiet

.PHONY: up setup test test-all interop faults differential lint bench reference lock

up: .venv/installed
	@$(BIN)/tenantry toolchain
	@$(BIN)/tenantry sandbox up hub eu us
	@exports="$$($(BIN)/tenantry sandbox env)" && eval "$$exports" \
		&& pulumi stack select dev --create && pulumi up --yes --skip-preview --policy-pack policies --suppress-outputs \
		&& { tenantry status || test $$? = 3; }
	@printf '%s\n' '' 'The dev stack is up. Try next:' '' \
		'  eval "$$($(BIN)/tenantry sandbox env)"' \
		'  kubectl --context hub -n platform scale deployment portal --replicas 5' \
		'  pulumi preview           # shows the drift' \
		'  pulumi up                # reverts it' \
		'  tenantry graph           # prints the order of the units' \
		'  tenantry sandbox down    # stops the clusters and keeps their data'

setup: .venv/installed-dev
	@$(BIN)/tenantry toolchain

test: lint
	$(BIN)/pytest -n 4 --dist loadgroup -m 'not slow'

test-all: lint
	$(BIN)/pytest -n 4 --dist loadgroup

# Requires Go. The first run builds three large binaries.
interop: setup
	$(BIN)/pytest tests/interop
	$(BIN)/pytest -n 4 --dist loadgroup tests/engine tests/e2e --against current-pulumi --against old-kubernetes

faults: setup
	$(BIN)/pytest -n 4 tests/e2e/test_faults.py --seeds 200

differential: setup
	$(BIN)/pytest -n 2 tests/engine/test_differential.py --differential-seeds 500

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m benchmarks.$(BENCH) $(ARGS)

reference: setup
	$(BIN)/python -m components.reference

# Requires uv on PATH.
lock:
	$(LOCK) --extra build -o requirements.txt
	$(LOCK) --extra dev --constraints requirements.txt -o requirements-dev.txt \
		$$(sed -n 's/^\([^ ]*\)==.*/--no-emit-package \1/p' requirements.txt)

# Install the pinned pip first, as the one bundled with Python is twice as slow. compileall skips most of the
# kubernetes library, which is never imported and takes longer to compile than all other packages together.
.venv/installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Tenantry needs Python 3.11 or later: make PYTHON=python3.11")'
	@echo "Installing Python packages into .venv"
	@$(PYTHON) -m venv .venv
	@sed -n '/^pip==/,/[^\\]$$/p' requirements.txt | $(INSTALL) --no-compile --require-hashes -r /dev/stdin
	@$(INSTALL) --no-compile --require-hashes -r requirements.txt
	@$(BIN)/python -m compileall -q -j0 -x 'kubernetes/(aio|client/(api|models))/|debugpy/' .venv/lib
	@$(INSTALL) --no-build-isolation --editable .
	@touch $@

.venv/installed-dev: requirements-dev.txt .venv/installed
	@$(INSTALL) --require-hashes -r requirements-dev.txt
	@touch $@
