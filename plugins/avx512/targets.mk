# The AVX-512 plugin on x86-64: the real build where the CPU can run it, and otherwise a portable
# build of the same source, whose intrinsics are emulated.
#
#   make test-avx512                      the conformance kit and the plugins' tests
#   make check-avx512 ARGS="--op gemm"    `dispatch check avx512`
#   make pytest-avx512 ARGS="-k fork"     the tests
#   make sanitize-avx512                  the kit under AddressSanitizer and UBSan
#   make inspect-avx512                   searches the real build's hot loops for spills

ifeq ($(MACHINE),x86_64)

AVX512_FEATURES := avx512f avx512bw avx512dq avx512vl
AVX512_LACKS := $(filter-out $(shell grep -sm1 '^flags' /proc/cpuinfo),$(AVX512_FEATURES))
AVX512_PORTABLE := $(abspath build/avx512-portable)

ifeq ($(AVX512_LACKS),)
CPU_BACKENDS += avx512
AVX512_LABEL := the real build, on this CPU
else
AVX512_LABEL := the PORTABLE build, since this CPU lacks $(AVX512_LACKS)
AVX512_OPTIONS := -Ccmake.define.DISPATCH_PORTABLE=ON
AVX512_NEEDS := $(AVX512_PORTABLE)/built
WITH_AVX512 := PYTHONPATH=$(AVX512_PORTABLE)/site
endif

APT_PACKAGES += binutils libsimde-dev
CI_TARGETS += test-avx512 sanitize-avx512
DIST_OTHER_CPU += avx512

.PHONY: check-avx512 inspect-avx512 pytest-avx512 sanitize-avx512 test-avx512
check-avx512 pytest-avx512 test-avx512: install $(STAMPS)/extra-test $(AVX512_NEEDS)

test-avx512:
	$(MAKE) $(SIDE_BY_SIDE) check-avx512 pytest-avx512

check-avx512:
	@echo 'avx512: $(AVX512_LABEL)'
	$(WITH_AVX512) $(BIN)/dispatch check avx512 --strict $(ARGS)

pytest-avx512:
	@echo 'avx512: $(AVX512_LABEL)'
	$(WITH_AVX512) DISPATCH_TEST_CPU_BACKEND=avx512 $(BIN)/python -m pytest -p no:cacheprovider \
		plugins/common/tests plugins/avx512/tests \
		tests/ops/test_random_calls.py::test_the_cpu_plugin_agrees_with_the_reference $(ARGS)

# The kit takes only the tiles that the CPU's features choose.
WITHOUT_VNNI := plugins/common/tests/test_gemm_kernels.py::test_an_int8_layer_has_the_references_bits_on_either_tiles

sanitize-avx512:
	@echo 'avx512: $(AVX512_LABEL)'
	$(MAKE) --no-print-directory SANITIZED_BACKEND=avx512 SANITIZED_OPTIONS=$(AVX512_OPTIONS) \
		sanitize-kit sanitize-tests SANITIZED_TESTS=$(WITHOUT_VNNI)

inspect-avx512: $(if $(WHEELS),,$(STAMPS)/cpu-avx512)
	$(BIN)/python plugins/avx512/spills.py \
		build/$(if $(WHEELS),dist/avx512/cmake,avx512)/_dispatch_kernels*.so

$(AVX512_PORTABLE)/built: $(call files_under,plugins/common plugins/avx512) | $(STAMPS)/extra-build
	$(call install_aside,$(@D)) $(WERROR) $(AVX512_OPTIONS) ./plugins/avx512
	@touch $@

endif
