PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup test

setup: $(BIN)/tenantry
	@$(BIN)/tenantry toolchain

# Runs tests/, deploys dev with the policies on a temporary sandbox, and checks that a preview has no changes.
# That sandbox has the passphrase of your default sandbox, so it can decrypt the secrets of the dev stack.
test: setup | $(BIN)/pytest
	$(BIN)/pytest
	@set -e; TENANTRY_SANDBOX_PASSPHRASE="$${TENANTRY_SANDBOX_PASSPHRASE:-$$($(BIN)/tenantry sandbox passphrase)}"; \
		export TENANTRY_SANDBOX_PASSPHRASE; TENANTRY_SANDBOX="$$(mktemp -d)"; export TENANTRY_SANDBOX; \
		trap '$(BIN)/tenantry sandbox down --delete' EXIT; \
		$(BIN)/tenantry sandbox up; exports="$$($(BIN)/tenantry sandbox env)"; eval "$$exports"; \
		pulumi up --stack dev --yes --skip-preview --policy-pack policies; \
		pulumi preview --stack dev --expect-no-changes

$(BIN)/tenantry:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt

$(BIN)/pytest: | $(BIN)/tenantry
	$(BIN)/pip install --quiet -r requirements-dev.txt
