# Each target sets up just what it needs: see docs/reference/make.md.
PYTHON ?= python3
STACK ?= dev
TOOLS = .venv/bin/python -m tools

# Settings go on in the environment, as they were typed: make would expand a $ in them, and a shell their quotes.
SETTINGS = MKS_% mks_% CLUSTER_ENV_WORK BOARD BUILD_TAG REVISION MIRROR
$(foreach name,$(filter $(SETTINGS),$(.VARIABLES)),$(eval override export $(name) := $$(value $(name))))

WITH_DOCKER = release uboot-tools vpp build-agent push-agent dockerclean
WITHOUT_DOCKER = cluster-config cluster-defconfig pkgclean

.PHONY: $(WITH_DOCKER) $(WITHOUT_DOCKER) build-crds
.PHONY: setup build-host up down clean lint test-unit test test-lab test-full conformance bench lock venv wheel

setup: venv
	@$(TOOLS) setup $(STACK)

build-host: venv
	@$(TOOLS) build-host

up: venv
	@$(TOOLS) up $(STACK)

down: venv
	@$(TOOLS) down $(STACK)

$(WITH_DOCKER): venv
	@$(TOOLS) run release monok8s make $@

$(WITHOUT_DOCKER): venv
	@.venv/bin/monok8s make $@

build-crds: venv
	@mkdir -p out && .venv/bin/ctl create crds >out/crds.yaml && echo "The CRDs are in out/crds.yaml"

wheel: venv
	@.venv/bin/hatchling build --target wheel --directory dist

clean:
	rm -rf dist out .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

lint: venv
	@$(TOOLS) lint

test-unit test test-lab test-full: venv
	@$(TOOLS) suite $@ $(ARGS)

conformance: venv
	@$(TOOLS) conformance $(STACK) $(ARGS)

bench: venv
	@$(TOOLS) run everything python tests/bench/run.py $(ARGS)

lock: venv
	@.venv/bin/uv pip compile pyproject.toml --group dev --universal --python-version 3.11 --generate-hashes \
		--custom-compile-command "make lock" --quiet --output-file tools/requirements.txt $(ARGS)

venv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "error: monok8s needs Python 3.11 or later. Install it, or name it: make PYTHON=python3.12" >&2; exit 1; }
	@$(PYTHON) -m tools.virtualenv
