PYTHON ?= python3
CARGO ?= cargo
FAULTS ?= 200
SCHEDULES ?= 10000
BUNDLE_TCH ?= 0.24.0
DATA ?= configs/sample/rna.csv.gz

STEMLOOP := target/release/stemloop
# One set of flags everywhere, so that linting and testing share their compiled dependencies.
ALL := --workspace --locked --features worker
RELEASE := --release $(ALL)
# With Clippy as the compiler's wrapper, building the tests lints them, and no dependency is processed twice.
ifeq ($(RUSTC_WORKSPACE_WRAPPER) $(CARGO_BUILD_WARNINGS),clippy-driver deny)
CLIPPY := $(CARGO) build $(ALL) --tests --examples --bench scale
else
CLIPPY := $(CARGO) clippy $(ALL) --all-targets -- -D warnings
endif

KUBERNETES := $(addprefix .tools/bin/,helm etcd kube-apiserver kubectl)
DASHBOARD := coordinator/dashboard
OIDC_PROVIDER := tests/cli/oidc

.PHONY: build setup tools quickstart test lint simulate chaos integrations browser kubernetes python wheel dist
.PHONY: gpu gpu-bundle gpu-bundle-check
.PHONY: bench bench-recovery bench-scale bench-dashboard bench-search accuracy

## Both binaries in target/release, the extension module in python/stemloop, and PyTorch in .venv.
build: setup
	$(CARGO) build $(RELEASE)
	ln -sfn ../../target/release/libstemloop_python.so python/stemloop/_native.abi3.so

setup: .venv/installed

## Everything that the linters and tests need, which is otherwise fetched when it is first needed.
tools: .venv/installed-lint .tools/integrations/installed .tools/inference-clients/installed $(DASHBOARD)/node_modules $(OIDC_PROVIDER)/node_modules $(KUBERNETES) \
	$(addprefix .tools/bin/,minio buf actionlint prometheus)

## Trains on the sample with two workers, and folds yeast's phenylalanine tRNA.
quickstart: build
	$(STEMLOOP) run configs/quickstart.yaml --workers 2
	$(STEMLOOP) predict --model quickstart --family tRNA configs/sample/trna_phe.fasta

test: setup .tools/bin/minio
	$(CARGO) test $(ALL)

lint: .venv/installed-lint .tools/bin/buf .tools/bin/actionlint $(DASHBOARD)/node_modules
# The bundle comes first, since writing it makes Cargo compile the coordinator again.
	cd $(DASHBOARD) && npm run --silent lint && npm run --silent build && git diff --exit-code dist
	$(CARGO) fmt --all --check
	$(CLIPPY)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy $$(git ls-files '*.py')
	.tools/bin/buf lint proto
	.tools/bin/actionlint examples/github-actions.yml .github/workflows/*.yml
	cd $(OIDC_PROVIDER) && $(CURDIR)/$(DASHBOARD)/node_modules/.bin/biome ci --error-on-warnings .

## The scheduler under seeded fault schedules. `make test` runs the first 300.
simulate: setup
	SCHEDULES=$(SCHEDULES) $(CARGO) test $(RELEASE) --test simulation -- every_schedule --nocapture

## Real processes and a real S3 server under faults. It needs iproute2, and root or user namespaces.
chaos: setup .tools/bin/minio
	FAULTS=$(FAULTS) $(CARGO) test $(ALL) --test cli -- chaos:: --ignored --nocapture

## Against the real Prometheus, TensorBoard and MLflow, and from a Python client and the clients of Triton and KServe.
integrations: setup .tools/bin/prometheus .tools/integrations/installed .tools/inference-clients/installed
	.tools/integrations/bin/check-jsonschema --builtin-schema gitlab-ci examples/gitlab-ci.yml
	.tools/integrations/bin/check-jsonschema --builtin-schema compose-spec compose.yaml
	$(CARGO) test $(ALL) --test cli -- integrations:: --ignored

## The dashboard, the report and single sign-on. It needs chromium and chromedriver on the PATH.
browser: setup $(OIDC_PROVIDER)/node_modules
	$(CARGO) test $(ALL) --test cli -- dashboard:: oidc:: --ignored --skip benchmark

## The chart and its controller, against a real API server and as processes. It needs what `make chaos` needs.
kubernetes: setup $(KUBERNETES)
	$(CARGO) test $(ALL) --test cli -- kubernetes:: --ignored

## The Python tests and the notebook, from a wheel in a new environment.
# An integration test is selected so that Cargo builds the extension module with the dependencies of `make test`.
python: .venv/installed-lint
	$(CARGO) build $(ALL) --lib --bins --test golden
	scripts/test-python .venv/bin/python target/debug

wheel:
	$(PYTHON) -m pip wheel --no-deps --wheel-dir dist/wheel .

## What the Dockerfile puts into the images.
dist: export STEMLOOP_RELOCATABLE = 1
dist: setup
	$(CARGO) build $(RELEASE)
	install -D -s -t dist/bin $(STEMLOOP) $(STEMLOOP)-worker
	install -m 644 -t dist /etc/ssl/certs/ca-certificates.crt
	for kind in cpu cuda; do packaging/bundle-libtorch $(STEMLOOP)-worker .venv/torch $$kind dist/$$kind || exit; done

## Beside tuned PyTorch. `benches/speed.py --help` lists what BENCH_FLAGS can hold.
bench: build
	.venv/bin/python benches/speed.py --data $(DATA) $(BENCH_FLAGS)

bench-recovery: build
	.venv/bin/python benches/recovery.py --data $(DATA)

bench-scale: setup
	$(CARGO) bench $(ALL) --bench scale

bench-dashboard: setup
	$(CARGO) test $(RELEASE) --test cli -- dashboard::benchmark --ignored --nocapture

## The TPE of `sweep.search`, beside Optuna's. BENCH_FLAGS can add a real sweep: --data FILE.
bench-search: build .tools/bench-search/installed
	$(CARGO) build $(RELEASE) --example suggest_trials
	.tools/bench-search/bin/python benches/search.py $(BENCH_FLAGS)

## The experiments of docs/results.md, from the public tables in configs/data.
accuracy: build .tools/accuracy/installed
	.tools/accuracy/bin/python benches/accuracy_tables.py
	.tools/accuracy/bin/python benches/accuracy.py

# $(call pack_bundle,TARGET_DIRECTORY,ARCHIVE) builds the binaries and the GPU tests with BUNDLE_PROFILE, and packs them.
# An integration test is selected so that Cargo builds both binaries, with the dependencies of `make test`.
BUNDLE_PROFILE = release
BUNDLE_TARGETS = --lib --test golden
BUNDLE_SIZE_LIMIT = --max-bytes 50000000
define pack_bundle
	$(CARGO) test $(ALL) --profile $(BUNDLE_PROFILE) --target-dir $(1) $(BUNDLE_TARGETS) --no-run --message-format json-render-diagnostics \
		>$(1)/unit-tests.json
	STEMLOOP_BINARY=$(1)/$(subst test,debug,$(BUNDLE_PROFILE))/stemloop PYTHONPATH=benches $(PYTHON) -m bundle.pack \
		--data $(DATA) --cargo-messages $(1)/unit-tests.json --output $(2) $(BUNDLE_SIZE_LIMIT)
endef

## dist/gpu-bundle.tar.gz, with the training records of DATA, for a machine with the torch of the `gpu-bundle` group
## in pyproject.toml. BUNDLE_TCH is the tch release that binds that torch.
gpu-bundle: export LIBTORCH = $(CURDIR)/.tools/gpu-bundle/torch
gpu-bundle: export CARGO_RESOLVER_LOCKFILE_PATH = $(CURDIR)/target/gpu-bundle/Cargo.lock
gpu-bundle: export CARGO_BUILD_BUILD_DIR = $(CURDIR)/target
gpu-bundle: .tools/gpu-bundle/installed
	install -D -m 644 Cargo.lock $(CARGO_RESOLVER_LOCKFILE_PATH)
	$(CARGO) update tch --precise $(BUNDLE_TCH)
	$(call pack_bundle,target/gpu-bundle,dist/gpu-bundle.tar.gz)

## Packs a bundle for the torch in .venv, and runs it: on this machine's GPU, or at tiny sizes on its CPU.
gpu: BUNDLE_DEVICE = cuda
gpu-bundle-check: BUNDLE_DEVICE = cpu
gpu-bundle-check: BUNDLE_PROFILE = test
gpu-bundle-check: BUNDLE_TARGETS = --tests
# Unoptimized binaries are larger, and this archive is not distributed.
gpu-bundle-check: BUNDLE_SIZE_LIMIT =
gpu-bundle-check: BUNDLE_FLAGS = --timeout 1200
gpu gpu-bundle-check: setup
	mkdir -p target
	$(call pack_bundle,target,dist/$@.tar.gz)
	rm -rf dist/gpu-bundle
	tar -xzf dist/$@.tar.gz -C dist
	.venv/bin/python dist/gpu-bundle/run --device $(BUNDLE_DEVICE) --output dist/$@.json $(BUNDLE_FLAGS)

PIP_INSTALL := -m pip install --quiet --disable-pip-version-check --no-compile

# $(call install_group,GROUP) installs a dependency group of pyproject.toml into the target's virtual environment,
# and links `torch` there to the torch package, if the group has one. `--group` needs pip 25.1.
define install_group
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP_INSTALL) 'pip>=25.1'
	$(@D)/bin/python $(PIP_INSTALL) --group $(1)
	cd $(@D) && find lib -maxdepth 3 -name torch -exec ln -sfn {} torch ';'
	touch $@
endef

.venv/installed: pyproject.toml
	$(call install_group,build)

.venv/installed-lint: .venv/installed
	$(call install_group,lint)

.tools/%/installed: pyproject.toml
	$(call install_group,$*)

%/node_modules: %/package-lock.json
	cd $* && npm ci --silent
	touch $@

# Each program's package in conda-forge, where that has another name.
minio := minio-server
helm := kubernetes-helm
kubectl := kubernetes-client
kube-apiserver := kubernetes-server

.tools/bin/%:
	scripts/install-tool $@ $(or $($*),$*)
