# Each target installs the packages that it needs, and says which.

.PHONY: test lint unit setup-test
.NOTPARALLEL:

test: lint unit

setup-test:
	@conformance/setup test

lint: setup-test
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --workspace --no-deps
	conformance/lint

unit: setup-test
	cargo test --workspace
