# Tests either CPU plugin on either kind of host: natively where it can run, and otherwise
# cross-built and under QEMU.
#
#   make test-neon                       the conformance kit and the plugin's tests, on each CPU
#   make check-neon ARGS="--op gemm"     `dispatch check neon`, on the newest CPU
#   make pytest-neon ARGS="-k fork"      the plugin's tests, on the newest CPU
#
# The same targets exist for avx2. CPU=cortex-a53 picks the emulated CPU, EMULATE=1 emulates the
# host's own plugin too, and SYSROOTS=folder lets checkouts share the downloaded Python.

EMULATE ?=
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
sysroot = $(abspath $(SYSROOTS))/$(MACHINE_OF_$(1))
is_emulated = $(filter $(1),$(EMULATED))
plugin_python = $(if $(call is_emulated,$(1)),\
	QEMU_CPU=$(or $(CPU),$(lastword $(CPUS_$(1)))) $(abspath build/cross-$(1))/env/bin/python,\
	$(BIN)/python)

$(abspath $(SYSROOTS))/%/unpacked: | $(BIN)/python
	tools/cross/sysroot.sh $(DEBIAN_ARCH_$*) $(PYTHON_VERSION) $(@D)
	@touch $@

define cpu_plugin_rules
.PHONY: check-$(1) pytest-$(1) test-$(1)
check-$(1) pytest-$(1) test-$(1): \
	$(if $(call is_emulated,$(1)),build/cross-$(1)/installed,install $(STAMPS)/extra-test)

check-$(1):
	$(call plugin_python,$(1)) -m dispatch check $(1) --strict $$(ARGS)

pytest-$(1):
	$(call plugin_python,$(1)) -m pytest -p no:cacheprovider \
		$(wildcard plugins/common/tests plugins/$(1)/tests) $$(ARGS)

test-$(1):
	$$(MAKE) --no-print-directory --jobs=2 --output-sync=recurse \
		$(addprefix test-$(1)-on-,$(if $(call is_emulated,$(1)),$(CPUS_$(1)),host))

test-$(1)-on-%:
	$$(MAKE) --no-print-directory --jobs=1 check-$(1) pytest-$(1) CPU=$$* ARGS=

build/cross-$(1)/env/pyvenv.cfg: pyproject.toml | $(call sysroot,$(1))/unpacked
	$(BIN)/python tools/cross/environment.py $(MACHINE_OF_$(1)) $(call sysroot,$(1)) $$(@D)

build/cross-$(1)/built: $(call files_under,plugins/common plugins/$(1)) \
		| $(STAMPS)/extra-build $(call sysroot,$(1))/unpacked

build/cross-$(1)/installed: build/cross-$(1)/built build/cross-$(1)/env/pyvenv.cfg
endef

$(foreach plugin,$(CPU_PLUGINS),$(eval $(call cpu_plugin_rules,$(plugin))))

build/cross-%/built:
	rm -rf $(@D)/wheel
	_PYTHON_HOST_PLATFORM=linux-$(MACHINE_OF_$*) \
	SETUPTOOLS_EXT_SUFFIX=.cpython-$(subst .,,$(PYTHON_VERSION))-$(MACHINE_OF_$*)-linux-gnu.so \
	$(BIN)/python -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir $(@D)/wheel \
		-Cbuild-dir=$(abspath $(@D))/cmake $(WERROR) \
		-Ccmake.define.CMAKE_TOOLCHAIN_FILE=$(abspath tools/cross/toolchain.cmake) \
		-Ccmake.define.CROSS_MACHINE=$(MACHINE_OF_$*) \
		-Ccmake.define.CROSS_PYTHON=$(PYTHON_VERSION) \
		-Ccmake.define.CROSS_SYSROOT=$(call sysroot,$*) ./plugins/$*
	@touch $@

build/cross-%/installed:
	$(PIP) --no-deps --upgrade --platform linux_$(MACHINE_OF_$*) \
		--target $(@D)/env/lib/python$(PYTHON_VERSION)/site-packages $(@D)/wheel/*.whl
	@touch $@
