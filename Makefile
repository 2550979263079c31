# Each target installs the packages that it needs, and says which.

.PHONY: test lint unit setup-test
.NOTPARALLEL:

test: lint unit conformance-quick interop-quick loom-quick

setup-test:
	@conformance/setup test

lint: setup-test
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --workspace --no-deps
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	@# Nothing is linked, so libFuzzer need not be built.
	CUSTOM_LIBFUZZER_PATH=target/libunused.a cargo clippy --manifest-path fuzz/Cargo.toml \
		--target-dir $(or $(CARGO_TARGET_DIR),target) -- -D warnings
	conformance/lint

unit: setup-test
	cargo test --workspace

.PHONY: conformance conformance-quick

conformance: release
	@conformance/setup conformance apps
	conformance/run $(SOFTCM)

conformance-quick: setup-test
	cargo build --package softcm
	conformance/run --quick $(or $(CARGO_TARGET_DIR),target)/debug/softcm

.PHONY: verbs-sequences
SEED := $(shell date +%s)0000
COUNT = 3000

# Compares sequences that have not been run before with Linux. SEED=N repeats a run.
verbs-sequences: release
	@conformance/setup kernel
	$(call ON_PATH,release) conformance/verbs_sequences/run compare --seed $(SEED) --count $(COUNT)

.PHONY: interop interop-quick
ON_PATH = PATH="$(abspath $(or $(CARGO_TARGET_DIR),target))/$(1):$$PATH"

interop: release
	@conformance/setup interop
	$(call ON_PATH,release) conformance/interop namespaces
	$(call ON_PATH,release) conformance/interop linux
	$(call ON_PATH,release) conformance/system-verbs
	$(call ON_PATH,release) conformance/yama

interop-quick: setup-test
	cargo build --package softcm
	$(call ON_PATH,debug) conformance/interop --quick

.PHONY: loom loom-quick mutants

loom:
	@conformance/setup models
	@loom-tests/run

loom-quick: setup-test
	loom-tests/mutants --apply-only
	loom-tests/run --quick

mutants:
	@conformance/setup mutants
	@loom-tests/mutants
	@loom-tests/generated-mutants

.PHONY: demo release dist adopt
SOFTCM = $(or $(CARGO_TARGET_DIR),target)/release/softcm

release:
	@conformance/setup demo
	cargo build --release --package softcm

demo: release
	@conformance/demo $(SOFTCM)

dist:
	@conformance/setup dist
	packaging/dist target/dist
	packaging/check packages target/dist

# Every way of installing, on machines with little to offer. Needs actionlint.
adopt: dist
	packaging/check machines $(SOFTCM)
	packaging/check recipes $(SOFTCM)
	packaging/check git

.PHONY: fuzz
FUZZ_SECONDS = 600

fuzz:
	@conformance/setup fuzz
	fuzz/run $(FUZZ_SECONDS)

.PHONY: soak soak-quick

# PARTS='kills stops' runs only those.
soak: setup-test release
	@conformance/soak/run $(SOFTCM) $(PARTS)

test: soak-quick
soak-quick: setup-test
	cargo build --package softcm
	@conformance/soak/run --quick $(or $(CARGO_TARGET_DIR),target)/debug/softcm

.PHONY: bench

# ROWS='send-* connect' measures only those. AGAINST=PROGRAM sets them beside another build.
bench: release
	@conformance/setup conformance lab
	@conformance/on-kernel --fetch
	@set -f; PATH=$(abspath $(dir $(SOFTCM))):$$PATH conformance/in-netns conformance/bench/run \
		$(ROWS:%=--only %) $(ROUNDS:%=--rounds %) $(AGAINST:%=--against %)

.PHONY: lab

# PARTS='pair page' runs only those.
lab: release
	@conformance/setup lab apps
	@cli/tests/lab/slow $(SOFTCM) $(PARTS)
