test:
	e2e/tools.sh
	cargo build --workspace --bins --tests
	cargo test --workspace

.PHONY: test
