IMAGE ?= refit.test/refit:dev
# Cargo's profile for the image and the archives. `dev` builds much sooner.
PROFILE ?= shipped

ARCHIVE := target/refit-image.tar
BUILT := $(or $(CARGO_TARGET_DIR),target)
BENCH_PLAN := cargo bench --locked --profile shipped -p refit-upgrade --bench plan

.PHONY: help demo test lint generate bench interop image dist e2e

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9]+:.*## / { printf "make %-8s %s\n", $$1, $$2 }' Makefile

demo: ## Upgrade simulated nodes behind a real API server; SCENARIO picks another story
	cargo build --locked --workspace
	$(BUILT)/debug/refit-sandbox demo $(SCENARIO)

test: ## Run the unit and API-server tests
	cargo test --locked --workspace

lint: ## Check formatting, lints and types; `.ci/run` installs the linters
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck --external-sources --check-sourced .ci/run deploy/*.sh docs/pictures/*.sh image/*.sh e2e/bed/bed.sh \
	  e2e/bed/rootfs/usr/bin/crictl e2e/fixtures/*.sh crates/agent/tests/released/*.sh
	helm lint --quiet --strict charts/refit
	hadolint Dockerfile
	actionlint
	cd e2e && ruff format --check && ruff check && mypy
	cd crates/azure/tests/python && ruff format --check && ruff check \
	  && mypy $(if $(REFIT_AZURE_PYTHON),--python-executable $(abspath $(REFIT_AZURE_PYTHON)))

generate: ## Renew the CRDs, roles, manifests and reference pages from the code; needs helm
	REFIT_GENERATE=1 cargo test --locked -p refit --bin refit generated
	deploy/render.sh

bench: ## Run the benchmarks; BENCH picks one, or soak, and may add flags
ifeq ($(BENCH),plan)
	$(BENCH_PLAN)
else
	cargo build --locked --profile shipped -p refit -p refit-sandbox
	status=0; $(if $(BENCH),,$(BENCH_PLAN) || status=1;) $(BUILT)/shipped/refit-sandbox bench $(BENCH) && exit $$status
endif

# The scenarios that measure need the program as it is shipped.
INTEROP_PROFILE := $(if $(filter %-cost,$(SCENARIOS)),shipped,dev)

interop: ## Run beside the real CAPZ_MANAGER and KARPENTER, given by path; SCENARIOS="a b" picks some
	cargo build --locked --profile $(INTEROP_PROFILE) -p refit -p refit-sandbox
	$(BUILT)/$(INTEROP_PROFILE:dev=debug)/refit-sandbox interop $(SCENARIOS)

image: ## Write the OCI archive target/refit-image.tar, named IMAGE
	image/build.sh '$(IMAGE)' $(ARCHIVE) $(PROFILE)

dist: ## Write the command line's archive and its checksum to target/dist
	image/dist.sh target/dist $(PROFILE)

e2e: ## Upgrade real nodes, as root; SCENARIOS="a b" picks some, ALL=1 adds the long ones, KEEP=1 keeps the cluster
	@e2e/bed/bed.sh supported
	$(MAKE) image
	python3 e2e/run.py --image $(ARCHIVE) $(if $(ALL),--all) $(if $(KEEP),--keep) $(if $(LANES),--lanes $(LANES)) $(SCENARIOS)
