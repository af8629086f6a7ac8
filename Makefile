IMAGE ?=
ONLY ?=
JOBS ?= 4

# The lab finds its tools, its image and itself here.
export CARGO_TARGET_DIR := $(CURDIR)/target
TOOLS := target/tools/bin
LAB := target/debug/lab
ARCHIVE := target/image/sbd-operator.tar
TRIPLE = $(shell rustc --print host-tuple)
# A store of its own leaves the user's images alone, and vfs needs nothing of the kernel.
BUILDAH := $(TOOLS)/buildah --root "$(CURDIR)/target/image/store" --storage-driver vfs

.NOTPARALLEL:
.PHONY: help tools check-tools lint build lab-binary image push crds lab-up lab-down e2e test demo

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-9s %s\n", $$1, $$2 }' Makefile

tools: ## Find or install the programs that the other targets need
	@e2e/tools.sh

check-tools:
	@e2e/tools.sh checks

lint: check-tools ## Check formatting, and run the linters
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- -D warnings
	cargo clippy --workspace --test scenarios -- -D warnings
	$(TOOLS)/shellcheck e2e/tools.sh .ci/run
	PATH="$(CURDIR)/$(TOOLS):$$PATH" actionlint

# With the tests, so that dependencies get the same features as in `cargo test` and are built once.
build: check-tools
	cargo build --workspace --bins --tests

lab-binary: tools
	cargo build -p sbd-e2e --bin lab

image: tools ## Build the image, as the OCI archive target/image/sbd-operator.tar
	RUSTFLAGS='-C target-feature=+crt-static' cargo build --release --target $(TRIPLE) -p sbd-operator -p sbd-agent
	install -D -t target/image/bin target/$(TRIPLE)/release/sbd-operator target/$(TRIPLE)/release/sbd-agent
	$(BUILDAH) rmi --all --force >/dev/null
	$(BUILDAH) build --quiet --isolation chroot --timestamp 0 --tag sbd-operator .
	$(BUILDAH) push --quiet sbd-operator oci-archive:$(ARCHIVE).new:localhost/sbd-operator:latest
	mv $(ARCHIVE).new $(ARCHIVE)

push: image ## Build the image and push it to IMAGE=registry/name:tag
	$(if $(findstring /,$(IMAGE)),,$(error name a registry: make push IMAGE=registry.example/sbd-operator:0.1.0))
	$(BUILDAH) push sbd-operator docker://$(IMAGE)

crds: ## Generate the CRDs and docs/reference.md from the types
	cargo run -p sbd-api --example crdgen

lab-up: image lab-binary ## Start a three-node cluster with the product in it; then `. target/lab/env`
	$(LAB) --dir target/lab up

lab-down: ## Remove that cluster
	@[ ! -e target/lab ] || { { [ -x $(LAB) ] || $(MAKE) lab-binary; } && $(LAB) --dir target/lab down; }

e2e: image build ## Run the cluster scenarios: those with ONLY=word in their name, JOBS=n side by side
	cargo test --workspace --test scenarios -- --test-threads=$(JOBS) $(ONLY)

test: lint build ## Run every check and test
	cargo test --workspace
	$(MAKE) e2e

demo: image lab-binary ## Cut a node's power in a real cluster, and watch its pod move
	$(LAB) demo
