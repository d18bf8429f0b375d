# The virtual environment is .venv. On Linux it gets the CPU build of torch, a tenth of the size,
# if PyTorch's index is reachable. For an NVIDIA GPU, run `make install TORCH=default`.
PYTHON_VERSION := $(strip $(shell cat .python-version))
PYTHON ?= $(shell for python in python$(PYTHON_VERSION) python3 python \
	"$$(uv python find --system $(PYTHON_VERSION) 2>/dev/null)"; do \
	"$$python" -V 2>/dev/null | grep -qF 'Python $(PYTHON_VERSION).' && echo "$$python" && break; done)
TORCH ?= $(if $(filter Linux,$(shell uname)),cpu,default)
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
ARGS ?=
STUDY ?= mpdqn-vs-pdqn
BASE ?= HEAD

BIN := .venv/bin
PIP_INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
INTERPRETER := .venv/interpreter
INSTALLED := .venv/installed
BOX2D := .venv/box2d
PEERS := .venv-peers/rejax/installed .venv-peers/sb3/installed
TORCH_PIN := $(shell grep '^torch==' constraints.txt)
STUDIES := $(basename $(notdir $(wildcard experiments/manifests/*.yaml)))

.PHONY: ablation test figures verify reproduce docs paper install box2d lint compare bench FORCE

ablation: $(INSTALLED)
	$(BIN)/qablate run dqn-family $(ARGS)
	$(BIN)/qablate run mpdqn-vs-pdqn $(ARGS)

test: $(INSTALLED)
	@$(MAKE) --silent box2d || echo "Box2D failed to build; skipping the LunarLander tests."
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal $(ARGS)

figures: $(INSTALLED)
	$(BIN)/qablate report results

verify: $(INSTALLED)
	$(BIN)/qablate verify results $(ARGS)

reproduce: $(INSTALLED)
	$(BIN)/qablate reproduce results/published/$(STUDY) $(ARGS)

docs: $(INSTALLED)
	$(BIN)/python docs/update_tables.py

paper: $(INSTALLED)
	for study in $(STUDIES); do $(BIN)/qablate run $$study --profile paper $(ARGS) || exit; done

lint: $(INSTALLED)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Fails unless the working tree and the revision BASE train bitwise identical runs.
compare: $(INSTALLED)
	$(BIN)/python tests/baseline/compare.py $(BASE)

bench: $(BOX2D) $(PEERS)
	$(BIN)/pytest tests/benchmarks --benchmark-columns=min,rounds $(ARGS)

install:
	rm -f $(INSTALLED)
	$(MAKE) $(INSTALLED)

box2d: $(BOX2D)

# Records the base interpreter of .venv, and recreates .venv if PYTHON differs from it.
$(INTERPRETER): FORCE
	@python='$(PYTHON)'; \
	if [ -z "$$python" ]; then \
		echo "qablate needs Python $(PYTHON_VERSION), and none was found on PATH. Install it with" \
			"'uv python install $(PYTHON_VERSION)', 'pyenv install $(PYTHON_VERSION)' or from python.org," \
			"or give its path: make PYTHON=/path/to/python" >&2; \
		exit 1; \
	fi; \
	identity=$$("$$python" -c 'import os, sys; print(os.path.realpath(sys.base_prefix), sys.version)') || exit; \
	if [ "$$identity" != "$$(cat $@ 2>/dev/null)" ]; then \
		echo "Creating .venv with $$("$$python" -V)"; \
		"$$python" -m venv --clear .venv && echo "$$identity" > $@; \
	fi

# torch's CPU build comes from pip's own sources, or else from TORCH_INDEX. If neither has it, the
# last command installs the default build.
$(INSTALLED): $(INTERPRETER) pyproject.toml constraints.txt
ifeq ($(TORCH),default)
	if $(BIN)/pip freeze | grep -q '^torch==.*+cpu'; then $(BIN)/pip uninstall --yes torch; fi
else
	@$(BIN)/pip freeze | grep -q '^$(TORCH_PIN)' \
		|| $(PIP_INSTALL) --no-deps '$(TORCH_PIN)+cpu' 2>/dev/null \
		|| $(PIP_INSTALL) --no-deps '$(TORCH_PIN)+cpu' --index-url $(TORCH_INDEX) \
			--retries 0 --timeout 5 2>/dev/null \
		|| echo "$(TORCH_INDEX) is unreachable; installing the default build of torch (3 GB)."
endif
	$(PIP_INSTALL) --editable '.[dev]'
	touch $@

# box2d-py builds from source, and calls swig without declaring it as a build requirement.
$(BOX2D): $(INSTALLED)
	$(PIP_INSTALL) swig setuptools
	PATH="$(CURDIR)/$(BIN):$$PATH" $(PIP_INSTALL) --no-build-isolation 'gymnasium[box2d]'
	touch $@

# The environments of the benchmarks' peer libraries import torch and numpy from .venv.
SITE_PACKAGES := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
$(PEERS): .venv-peers/%/installed: tests/benchmarks/peers/%.txt $(INSTALLED)
	$(BIN)/python -m venv --clear $(@D)
	$(BIN)/python $(SITE_PACKAGES) > "$$($(@D)/bin/python $(SITE_PACKAGES))/shared.pth"
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@
