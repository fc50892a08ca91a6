PYTHON ?= python3
BIN := .venv/bin
OLDEST := .venv-oldest/bin
NEWEST := .venv-newest/bin
# This comes from conda-forge. PYTHONS in tests/deploy/pins.py must end with the same version.
NEWEST_VERSION := 3.15
NEWEST_PYTHON := .tools/python/bin/python$(NEWEST_VERSION)
API := podresources_agent/api
PROTOS := $(wildcard proto/$(API)/*.proto)
DESCRIPTORS := proto/descriptors.binpb
DOCKER ?= docker
IMAGE ?= podresources-agent:$(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' podresources_agent/__init__.py)
# A helm of the machine's own comes first.
export PATH := $(PATH):$(CURDIR)/.tools/bin

.PHONY: help demo bench soak fuzz test test-oldest test-go lint format proto check-proto check-breaking clean
.PHONY: e2e fit-lab image image-pins manifests helm prometheus newest-python test-newest

help: ## Show this list
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "%-15s %s\n", $$1, $$2}' Makefile

demo: .venv/ready ## Run the daemon on a simulated node; DURATION=30s stops it by itself
	@$(BIN)/podresources-agent demo $(if $(DURATION),--duration $(DURATION))

test: .venv/ready ## Run the tests
	$(BIN)/pytest -n 4 --dist worksteal --ignore tests/go

test-go: .venv/ready ## Build and test the Go example; needs the Debian packages in tests/go/packages
	$(BIN)/pytest tests/go

test-oldest: .venv-oldest/ready ## Run the gRPC tests on the oldest grpcio and protobuf that we allow
	$(OLDEST)/pytest -n 3 tests/daemon/test_api.py tests/daemon/test_relay.py tests/daemon/test_socket.py

test-newest: .venv-newest/ready ## Run the tests on the newest Python, with its warnings as errors; TESTS picks some
	PYTHONWARNINGS=error::DeprecationWarning $(NEWEST)/pytest -n 4 --dist worksteal --ignore tests/go $(TESTS)

bench: .venv/ready ## Measure speed and size beside their baselines; ROWS="latency idle" picks some
	$(BIN)/python -m tests.bench.run $(ROWS)

soak: .venv/ready ## Run the daemon under churn and faults, and judge what watchers saw; SEED=1 picks the run
	$(BIN)/python -m tests.soak.run $(SEED)

fuzz: .venv/ready ## Give each parser a few seconds of atheris
	$(BIN)/pip install --quiet atheris
	$(BIN)/python -m tests.fuzz.run

e2e: .venv/ready helm prometheus ## Test the image and the chart on a real kubelet, slowly; ARGS go to pytest
	$(BIN)/pytest tests/e2e -v --timeout 1500 $(ARGS)

fit-lab: .venv/ready helm ## Compare `fit` with a real kubelet and scheduler, and record the cases; ROUNDS picks some
	$(BIN)/python -m tests.fit.record $(ROUNDS)
	$(BIN)/pytest -q tests/fit/test_lab_cases.py

image: ## Build the image, named IMAGE
	$(DOCKER) build -t $(IMAGE) .

image-pins: .venv/ready ## Copy the image's pins from requirements/dev.txt, and add their wheels' hashes
	$(BIN)/python -m tests.deploy.pins

manifests: helm ## Regenerate deploy/kustomize from the chart
	for directory in deploy/kustomize/*; do deploy/render $${directory##*/} >$$directory/manifests.yaml || exit; done

helm:
	@command -v helm >/dev/null || { micromamba create -y -q -p $(CURDIR)/.tools/helm -c conda-forge kubernetes-helm \
		&& mkdir -p .tools/bin && ln -sf ../helm/bin/helm .tools/bin/helm; }

# Debian's package is unpacked rather than installed, which would start a server.
prometheus:
	@command -v prometheus >/dev/null && command -v promtool >/dev/null || { rm -rf .tools/prometheus \
		&& mkdir -p .tools/bin .tools/prometheus && cd .tools/prometheus \
		&& { apt-get download -qq prometheus || { apt-get update -qq && apt-get download -qq prometheus; }; } \
		&& dpkg-deb --extract prometheus_*.deb . && install usr/bin/prometheus usr/bin/promtool ../bin/; }

newest-python: $(NEWEST_PYTHON)

$(NEWEST_PYTHON):
	rm -rf .tools/python
	micromamba create -y -q -p $(CURDIR)/.tools/python -c conda-forge python=$(NEWEST_VERSION)

lint: .venv/ready ## Check style, types and imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: .venv/ready ## Format the code
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

# $(call generate,DIRECTORY) writes the generated code and the descriptor set below DIRECTORY.
generate = mkdir -p $(1)/proto && PATH="$(CURDIR)/$(OLDEST):$$PATH" python -m grpc_tools.protoc -Iproto \
	--python_out=$(1) --grpc_python_out=$(1) --mypy_out=quiet:$(1) --mypy_grpc_out=quiet:$(1) \
	--include_imports --descriptor_set_out=$(1)/$(DESCRIPTORS) $(PROTOS)

proto: check-breaking .venv-oldest/ready ## Regenerate code from proto/, unless the change breaks clients
	$(call generate,.)

check-proto: check-breaking .venv-oldest/ready ## Fail if generated code is stale or the change breaks clients
	rm -rf build/proto && $(call generate,build/proto)
	diff -r -x __init__.py -x __pycache__ build/proto/$(API) $(API) && cmp build/proto/$(DESCRIPTORS) $(DESCRIPTORS) \
		|| { echo "Generated code is stale: run 'make proto'." >&2; exit 1; }

check-breaking: .venv/ready
	$(BIN)/buf breaking proto --against $(DESCRIPTORS)

.venv/ready: pyproject.toml requirements/dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements/dev.txt -e .
	touch $@

.venv-oldest/ready: pyproject.toml requirements/oldest.txt
	$(PYTHON) -m venv .venv-oldest
	$(OLDEST)/pip install --quiet -r requirements/oldest.txt -e . h2 pytest pytest-timeout pytest-xdist
	touch $@

.venv-newest/ready: pyproject.toml requirements/dev.txt | $(NEWEST_PYTHON)
	$(NEWEST_PYTHON) -m venv --clear .venv-newest
	$(NEWEST)/pip install --quiet -r requirements/dev.txt -e .
	touch $@

clean: ## Remove what the other targets made
	rm -rf .venv .venv-oldest .venv-newest .tools build dist .*_cache
