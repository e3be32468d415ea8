# `make demo` and `make test` need Python 3.11 or later, make and a C++ compiler.
# STRICT=1 turns skipped backends and compiler warnings into failures, as in CI.

PYTHON ?= python3
VENV ?= .venv
STRICT ?=

BIN := $(abspath $(VENV))/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
STAMPS := $(VENV)/stamps
MACHINE := $(patsubst arm64,aarch64,$(shell uname -m))
CPU_BACKEND_x86_64 := avx2
CPU_BACKEND_aarch64 := neon
CPU_BACKEND := $(notdir $(wildcard plugins/$(or $(CPU_BACKEND_$(MACHINE)),none)))
WERROR := -Ccmake.define.DISPATCH_WERROR=$(if $(STRICT),ON,OFF)

export PATH := $(BIN):$(PATH)
export DISPATCH_TEST_STRICT := $(STRICT)

files_under = $(shell find $(1) -type f -not -path '*/tests/*' -not -path '*/__pycache__/*')
# Tests start hundreds of Pythons. With PYTHONDONTWRITEBYTECODE each would compile the checkout anew.
compile_checkout = $(1) -m compileall -q dispatch plugins/opencl/dispatch_opencl tests/support
# Builds a CPU plugin in a folder and installs it in that folder's site/, outside the environment.
install_aside = rm -rf $(1)/site && CMAKE_BUILD_PARALLEL_LEVEL=$$(getconf _NPROCESSORS_ONLN) $(PIP) \
	--no-build-isolation --no-deps --target $(1)/site -Cbuild-dir=$(1)/cmake
# Other Pythons and the release compilers come from conda-forge. They have been tried on x86-64.
MICROMAMBA ?= $(shell command -v micromamba)
HAS_CONDA_FORGE := $(and $(MICROMAMBA),$(filter Linux-x86_64,$(shell uname -s)-$(MACHINE)))
conda_environment = rm -rf $(1) && $(or $(MICROMAMBA),$(error this target needs micromamba)) \
	create --quiet --yes --prefix $(abspath $(1)) --override-channels --channel conda-forge

# With conda-forge's compilers the wheels need only glibc 2.28, and carry their own C++ library.
TOOLCHAIN := $(if $(HAS_CONDA_FORGE),$(abspath build/toolchain))
release_compiler = $(TOOLCHAIN)/bin/$(1)-conda-linux-gnu-g++
with_release_compiler = $(if $(TOOLCHAIN),CXX=$(call release_compiler,$(1)) \
	CROSS_CXX=$(call release_compiler,$(1)) CUDAHOSTCXX=$(call release_compiler,$(1)) \
	LDFLAGS='$(OWN_LIBRARY)')
OWN_LIBRARY := -static-libstdc++ -Wl,--gc-sections,--version-script=$(abspath tools/exports.map)

# The included files add to these.
# Every CPU plugin that fits this CPU. CPU_BACKEND is the one that all of its kind can run.
CPU_BACKENDS := $(CPU_BACKEND)
APT_PACKAGES := g++ git qemu-user
TEST_NEEDS := $(STAMPS)/extra-test
CI_TARGETS :=

.DEFAULT_GOAL := demo
.PHONY: apt-packages bench ci ci-lint clean demo format install lint peers test

include $(sort $(wildcard plugins/*/targets.mk examples/*/targets.mk tools/*.mk))

# With the one plugin that this CPU would choose.
demo: $(STAMPS)/core $(addprefix $(STAMPS)/cpu-,$(lastword $(CPU_BACKENDS)))
	$(BIN)/dispatch info
	$(BIN)/python examples/quickstart.py

test: install $(TEST_NEEDS)
	$(BIN)/python -m pytest --numprocesses=2 $(ARGS)

bench: install peers
	$(BIN)/python -m benchmarks $(ARGS)

install: $(STAMPS)/core $(CPU_BACKENDS:%=$(STAMPS)/cpu-%)
	@$(call compile_checkout,$(BIN)/python)

peers: $(STAMPS)/peers

NATIVE_SOURCES = $(shell git ls-files -co --exclude-standard '*.c' '*.cpp' '*.h' '*.cl' '*.cu' '*.cuh')

lint: $(STAMPS)/extra-lint $(TEST_NEEDS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	@$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)

format: $(STAMPS)/extra-lint
	$(BIN)/ruff check --quiet --fix-only .
	$(BIN)/ruff format --quiet .
	@$(BIN)/clang-format -i $(NATIVE_SOURCES)

# Begun last, one of these would run on with the other core idle.
CI_LONGEST := test-torch ci-python test-$(FOREIGN_BACKEND) test-dist test-cuda

# What CI runs beyond `make test`. It tests the wheels that it would release, which also saves
# compiling them twice. One pip at a time writes to the environment, and none beside the checks.
ci: $(addprefix $(STAMPS)/extra-,build dist)
	$(MAKE) $(SIDE_BY_SIDE) ci-lint dist
	$(MAKE) WHEELS=dist install demo
	$(MAKE) $(SIDE_BY_SIDE) WHEELS=dist $(filter $(CI_TARGETS),$(CI_LONGEST)) \
		$(filter-out $(CI_LONGEST),$(CI_TARGETS))
	$(MAKE) WHEELS=dist ARGS=--check op-table

ci-lint:
	$(MAKE) --jobs=1 peers $(addprefix $(STAMPS)/extra-,docs examples) lint

apt-packages:
	@echo $(sort $(APT_PACKAGES))

clean:
	rm -rf $(VENV) build dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(STAMPS)/core: pyproject.toml | $(BIN)/python
	$(PIP) --editable .
	@mkdir -p $(@D) && touch $@

# By name, pip takes the core as it is installed and does not build it again.
.PRECIOUS: $(STAMPS)/extra-%
$(STAMPS)/extra-%: $(STAMPS)/core
	$(PIP) 'dispatch-kernels[$*]'
	@touch $@

# Without isolation the build folder stays valid, so a rebuild compiles only what changed.
$(STAMPS)/cpu-%: $(STAMPS)/extra-build $(call files_under,plugins/common $(CPU_BACKENDS:%=plugins/%))
	$(PIP) $(if $(WHEELS),--force-reinstall --no-deps $(WHEELS)/dispatch_$*-*.whl,\
		--no-build-isolation -Cbuild-dir=$(abspath build/$*) $(WERROR) ./plugins/$*)
	@touch $@

$(STAMPS)/peers: benchmarks/peers.txt benchmarks/peers-alone.txt | $(STAMPS)/core
	$(PIP) --requirement $<
	$(PIP) --no-deps --requirement benchmarks/peers-alone.txt
	@touch $@
