IMAGE ?=
ONLY ?=
JOBS ?= 8
GUEST_JOBS ?= 3
MACHINE_JOBS ?= 2
FAULTS ?= 10
# A minor version, such as 1.30, for the tests and the lab to run in place of the one in e2e/tools.sh.
KUBERNETES ?=
export LAB_KUBERNETES := $(KUBERNETES)
# The commit that `make test-upgrade` upgrades from.
FIRST_RELEASE := 59d54c4

# The lab looks for its tools, the image and its own binary in ./target, so cargo must build there.
export CARGO_TARGET_DIR := $(CURDIR)/target
TOOLS := target/tools/bin
LAB := target/debug/lab
ARCHIVE := target/image/sbd-operator.tar
PROGRAMS := sbd-operator sbd-agent sbd-power sbdctl fence_sbd_k8s
TRIPLE = $(shell rustc --print host-tuple)
# An agent locks its whole program in memory, so the image's programs are linked to be small. A program that is linked
# with a glibc before 2.36 cannot read packed relocations.
GLIBC = $(word 2,$(shell getconf GNU_LIBC_VERSION))
PACK_RELOCATIONS = $(shell printf '2.36\n%s\n' '$(GLIBC)' | sort -CV && echo ,-z,pack-relative-relocs)
LINKER_FLAGS = --no-eh-frame-hdr,-T,sbd-agent/no-unwind-tables.ld$(PACK_RELOCATIONS)
# buildah gets its own store, so that the user's images are untouched. The vfs driver needs no kernel support.
BUILDAH := $(TOOLS)/buildah --root "$(CURDIR)/target/image/store" --storage-driver vfs
# The short tests, which `make test` runs, use no Ceph.
CEPH_TOOLS := $(if $(filter short_,$(ONLY)),,ceph-tools)

.NOTPARALLEL:
.PHONY: help tools check-tools guest-tools ceph-tools machine-tools database-tools peer-tools lint build lab-binary image push crds public-names lab-up lab-down e2e test-guests test-machines test-database test-upgrade check test bench demo test-demo

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-13s %s\n", $$1, $$2 }' Makefile

tools: ## Find or install the programs that the other targets need
	@e2e/tools.sh

check-tools:
	@e2e/tools.sh checks

guest-tools:
	@e2e/tools.sh guests

ceph-tools:
	@e2e/tools.sh ceph

machine-tools:
	@e2e/tools.sh guests machines

database-tools:
	@e2e/tools.sh guests machines ceph database

peer-tools:
	@e2e/tools.sh peers

lint: check-tools ## Check formatting, and run the linters
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- -D warnings
	cargo clippy --workspace --test scenarios --test guests --test machines --test database --test upgrade -- -D warnings
	cargo clippy --workspace --features sbd-fuzz/targets --bin sector --bin record --bin datagram -- -D warnings
	$(TOOLS)/shellcheck e2e/*.sh e2e/guests/src/*/*.sh $(shell find e2e/guests/machine e2e/guests/database -name '*.sh') \
		power/tests/*.sh protocol/fuzz/run.sh .ci/run
	PATH="$(CURDIR)/$(TOOLS):$$PATH" actionlint

# This builds the tests too, so that dependencies get the same features as in `cargo test` and are built only once.
build: check-tools
	cargo build --workspace --bins --tests

lab-binary: tools
	cargo build --workspace --bin lab --bin sbdctl --bin kubectl-sbd

# Only the copies are stripped, so that `perf` finds the names of functions in cargo's own output.
image: tools ## Build the image, as the OCI archive target/image/sbd-operator.tar
	RUSTFLAGS='-C target-feature=+crt-static -C link-arg=-Wl,$(LINKER_FLAGS)' cargo build --release --target $(TRIPLE) \
		-p sbd-operator -p sbd-agent -p sbd-power -p sbdctl $(addprefix --bin ,$(PROGRAMS))
	install --strip -D -t target/image/bin $(addprefix target/$(TRIPLE)/release/,$(PROGRAMS))
	$(BUILDAH) rmi --all --force >/dev/null
	$(BUILDAH) build --quiet --isolation chroot --timestamp 0 --tag sbd-operator .
	$(BUILDAH) push --quiet sbd-operator oci-archive:$(ARCHIVE).new:localhost/sbd-operator:latest
	mv $(ARCHIVE).new $(ARCHIVE)

push: image ## Build the image and push it to IMAGE=registry/name:tag
	$(if $(findstring /,$(IMAGE)),,$(error name a registry: make push IMAGE=registry.example/sbd-operator:0.2.0))
	$(BUILDAH) push sbd-operator docker://$(IMAGE)

crds: ## Generate the CRDs and docs/reference.md from the types
	cargo run -p sbd-api --example crdgen

public-names: build ## Add new reasons, labels, metrics, flags and fields to the list of public names
	ADD_PUBLIC_NAMES=1 cargo test --workspace --test public_names

lab-up: image lab-binary ## Start a three-node cluster with sbd-operator installed; then run `. target/lab/env`
	$(LAB) --dir target/lab up

lab-down: ## Stop and remove the cluster that `make lab-up` started
	@[ ! -e target/lab ] || { { [ -x $(LAB) ] || $(MAKE) lab-binary; } && $(LAB) --dir target/lab down; }

e2e: peer-tools image build ## Run the cluster scenarios; ONLY=word selects by name, and JOBS=n runs n at once
	cargo test --workspace --test scenarios -- --test-threads=$(JOBS) $(ONLY)

test-guests: guest-tools $(CEPH_TOOLS) image build ## Test the agent on real kernels, in QEMU; ONLY=word selects by name, and GUEST_JOBS=n runs n at once
	cargo test --workspace --test guests -- --test-threads=$(GUEST_JOBS) --show-output $(ONLY)

test-machines: machine-tools image build ## Test shutdowns of a Debian node with systemd and a kubelet, in QEMU; ONLY=word selects by name
	cargo test --workspace --test machines -- --test-threads=$(MACHINE_JOBS) --show-output $(ONLY)

test-database: database-tools image build ## Fail PostgreSQL over on Ceph, in QEMU, and print the times; needs root; FAULTS=n sets how often
	FAULTS=$(FAULTS) cargo test --workspace --test database -- --test-threads=1 --nocapture $(ONLY)

test-upgrade: image build ## Test an upgrade from the first release and a rollback; ONLY=helm, kustomize, peers or block selects one
	e2e/build-release.sh $(FIRST_RELEASE)
	FIRST_RELEASE=$(FIRST_RELEASE) cargo test --workspace --test upgrade -- --test-threads=$(JOBS) --nocapture $(ONLY)

check: lint build ## Run the linters, and the unit, simulator and control-plane tests; needs no root
	cargo test --workspace

test: check ## Run everything that a change must pass: `check`, the mutants, the main scenarios and two QEMU tests
	cargo run -p sbd-sim --bin mutants
	$(MAKE) e2e ONLY='core:: lab:: wrong_release:: needless_reset:: rollout:: diskless::by_hand peers:: etcd::a_retired power_fencing::ipmi'
	$(MAKE) test-guests ONLY=short_
	$(MAKE) test-machines ONLY=short_

bench: guest-tools image build ## Measure speed and cost, which takes over an hour; ONLY=--help lists the parts
	target/debug/bench $(ONLY)

demo: ## Cut a node's power in a real cluster, and watch its pod move
	@e2e/demo.sh

test-demo: ## Run the demo, and check what it prints and that it leaves the image of `make image` alone
	@e2e/test-demo.sh
