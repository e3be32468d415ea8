# Tests either CPU plugin on either kind of host: natively where it can run, and otherwise
# cross-built and under QEMU.
#
#   make test-neon                       the conformance kit and the plugin's tests, on each CPU
#   make check-neon ARGS="--op gemm"     `dispatch check neon`, on the newest CPU
#   make pytest-neon ARGS="-k fork"      the plugin's tests, on the newest CPU
#
# The same targets exist for avx2. CPU=cortex-a53 picks the emulated CPU, EMULATE=1 emulates the
# host's own plugin too, WHEELS=dist emulates a wheel that is already built, and SYSROOTS=folder
# lets checkouts share the downloaded Python.

EMULATE ?=
WHEELS ?=
SYSROOTS ?= build/sysroots

MACHINE_OF_avx2 := x86_64
MACHINE_OF_neon := aarch64
DEBIAN_ARCH_x86_64 := amd64
DEBIAN_ARCH_aarch64 := arm64
# Oldest first. The first Arm core has only ARMv8.0; the second adds dot products.
CPUS_neon := cortex-a53 neoverse-n1
CPUS_avx2 := max

CPU_PLUGINS := avx2 neon
FOREIGN_BACKEND := $(filter-out $(CPU_BACKEND),$(CPU_PLUGINS))
EMULATED := $(if $(EMULATE),$(CPU_PLUGINS),$(FOREIGN_BACKEND))

APT_PACKAGES += qemu-user \
	$(foreach plugin,$(FOREIGN_BACKEND),g++-$(subst _,-,$(MACHINE_OF_$(plugin)))-linux-gnu)

PYTHON_VERSION = $(shell $(BIN)/python -c 'import sysconfig; print(sysconfig.get_python_version())')
PIP_WHEEL := $(BIN)/python -m pip wheel --quiet --no-deps --no-cache-dir
# For a sub-make: two jobs at a time, unless it shares the job slots of the make above it.
SIDE_BY_SIDE = --no-print-directory --output-sync=target \
	$(if $(findstring jobserver,$(MAKEFLAGS)),,--jobs=2)

sysroot = $(abspath $(SYSROOTS))/$(MACHINE_OF_$(1))
is_emulated = $(filter $(1),$(EMULATED))
# Each of these takes a plugin, and some an emulated CPU.
plugin_python = $(strip $(if $(call is_emulated,$(1)),\
	QEMU_CPU=$(or $(2),$(lastword $(CPUS_$(1)))) $(abspath build/cross-$(1))/env/bin/python,\
	$(BIN)/python))
plugin_check = $(call plugin_python,$(1),$(2)) -m dispatch check $(1) --strict
plugin_pytest = $(call plugin_python,$(1),$(2)) -m pytest -p no:cacheprovider \
	plugins/common/tests $(wildcard plugins/$(1)/tests)
# Without isolation, or pip would fetch the target's CMake.
cross_pip_wheel = _PYTHON_HOST_PLATFORM=linux-$(MACHINE_OF_$(1)) \
	SETUPTOOLS_EXT_SUFFIX=.cpython-$(subst .,,$(PYTHON_VERSION))-$(MACHINE_OF_$(1))-linux-gnu.so \
	$(PIP_WHEEL) --no-build-isolation \
	-Ccmake.define.CMAKE_TOOLCHAIN_FILE=$(abspath tools/cross/toolchain.cmake) \
	-Ccmake.define.CROSS_MACHINE=$(MACHINE_OF_$(1)) \
	-Ccmake.define.CROSS_PYTHON=$(PYTHON_VERSION) \
	-Ccmake.define.CROSS_SYSROOT=$(call sysroot,$(1))

$(abspath $(SYSROOTS))/%/unpacked: | $(BIN)/python
	tools/cross/sysroot.sh $(DEBIAN_ARCH_$*) $(PYTHON_VERSION) $(@D)
	@touch $@

define cpu_plugin_rules
.PHONY: check-$(1) cross-install-$(1) pytest-$(1) test-$(1)
check-$(1) pytest-$(1) test-$(1): \
	$(if $(call is_emulated,$(1)),cross-install-$(1),install $(STAMPS)/extra-test)

check-$(1):
	$$(call plugin_check,$(1),$$(CPU)) $$(ARGS)

pytest-$(1):
	$$(call plugin_pytest,$(1),$$(CPU)) $$(ARGS)

test-$(1):
	$$(MAKE) $$(SIDE_BY_SIDE) $(foreach job,check pytest,\
		$(addprefix $(job)-$(1)-on-,$(if $(call is_emulated,$(1)),$(or $(CPU),$(CPUS_$(1))),host)))

check-$(1)-on-%:
	$$(call plugin_check,$(1),$$*)

pytest-$(1)-on-%:
	$$(call plugin_pytest,$(1),$$*)

build/cross-$(1)/env/pyvenv.cfg: pyproject.toml | $(call sysroot,$(1))/unpacked
	$(BIN)/python tools/cross/environment.py $(MACHINE_OF_$(1)) $(call sysroot,$(1)) $$(@D)

build/cross-$(1)/built: $(call files_under,plugins/common plugins/$(1)) \
		| $(STAMPS)/extra-build $(call sysroot,$(1))/unpacked
	rm -rf $$(@D)/wheel
	$$(call cross_pip_wheel,$(1)) $(WERROR) -Cbuild-dir=$$(abspath $$(@D))/cmake \
		--wheel-dir $$(@D)/wheel ./plugins/$(1)
	@touch $$@

# pip would refuse a wheel for another machine, and this one needs only unpacking.
cross-install-$(1): build/cross-$(1)/env/pyvenv.cfg $(if $(WHEELS),,build/cross-$(1)/built)
	rm -rf build/cross-$(1)/env/lib/python*/site-packages/dispatch_$(1)*
	$(BIN)/python -m zipfile --extract $(or $(WHEELS),build/cross-$(1)/wheel)/dispatch_$(1)-*.whl \
		build/cross-$(1)/env/lib/python*/site-packages
	$(call compile_checkout,$(BIN)/python) build/cross-$(1)/env/lib/python*/site-packages/dispatch_$(1)
endef

$(foreach plugin,$(CPU_PLUGINS),$(eval $(call cpu_plugin_rules,$(plugin))))
