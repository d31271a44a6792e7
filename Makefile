IMAGE ?= refit.test/refit:dev
# Cargo's profile for the image. `dev` builds much sooner.
PROFILE ?= release

ARCHIVE := target/refit-image.tar
BUILT := $(or $(CARGO_TARGET_DIR),target)

.PHONY: help demo test lint bench image e2e

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9]+:.*## / { printf "make %-6s %s\n", $$1, $$2 }' Makefile

demo: ## Upgrade simulated nodes behind a real API server; SCENARIO picks another story
	cargo build --locked --workspace
	$(BUILT)/debug/refit-sandbox demo $(SCENARIO)

test: ## Run the unit and API-server tests
	cargo test --locked --workspace

lint: ## Check formatting, lints and types; needs shellcheck, ruff and mypy
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck --external-sources --check-sourced .ci/run image/*.sh e2e/bed/bed.sh e2e/fixtures/*.sh
	cd e2e && ruff format --check && ruff check && mypy
	cd crates/azure/tests/python && ruff format --check && ruff check \
	  && mypy $(if $(REFIT_AZURE_PYTHON),--python-executable $(abspath $(REFIT_AZURE_PYTHON)))

bench: ## Run the benchmarks; BENCH picks one
	cargo build --locked --release -p refit -p refit-sandbox
	$(BUILT)/release/refit-sandbox bench $(BENCH)

image: ## Write the OCI archive target/refit-image.tar, named IMAGE
	image/build.sh '$(IMAGE)' $(ARCHIVE) $(PROFILE)

e2e: ## Upgrade real nodes, as root; SCENARIOS="a b" picks some, KEEP=1 keeps the cluster
	@e2e/bed/bed.sh supported
	$(MAKE) image
	python3 e2e/run.py --image $(ARCHIVE) $(if $(KEEP),--keep) $(SCENARIOS)
