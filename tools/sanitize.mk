# `make sanitize`: this machine's CPU plugin under AddressSanitizer and UBSan, through the
# conformance kit and the plugin's tests, and its thread pool under ThreadSanitizer. It needs GCC.
#
#   make sanitize-kit ARGS="--op gemm"     one part; the others are sanitize-tests and sanitize-pool
#   make sanitize-avx512                   the kit on that plugin

SANITIZED_BACKEND := $(CPU_BACKEND)
SANITIZED_OPTIONS :=
SANITIZED := $(abspath build/sanitize/$(SANITIZED_BACKEND))
# Checks as calls, and none of locals' scopes: otherwise the unrolled kernels take far longer to build.
SANITIZER_FLAGS := -O1 -g1 -fsanitize=address,undefined,float-cast-overflow \
	-fno-sanitize-recover=all -fno-sanitize-address-use-after-scope \
	--param=asan-instrumentation-with-call-threshold=0 -D_GLIBCXX_ASSERTIONS

# The runtimes of GCC 12 and 13 crash under the address randomisation of recent Linux kernels.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)
# Python is not instrumented, so the runtime must load first, and C++'s with it for exceptions.
SANITIZED_PYTHON = $(FIXED_ADDRESSES) env PYTHONPATH=$(SANITIZED)/site \
	DISPATCH_TEST_CPU_BACKEND=$(SANITIZED_BACKEND) \
	ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=print_stacktrace=1 \
	LD_PRELOAD="$(foreach name,asan stdc++,$(shell $(CXX) -print-file-name=lib$(name).so))" \
	$(BIN)/python

# Those from tests/ reach what one call of the kit cannot: tensors, writers, signals and long use.
SANITIZED_TESTS := plugins/common/tests tests/runtime/test_guarded_tensors.py \
	tests/keyed/test_keyed_ops.py tests/ops/test_top_k_bounds.py tests/ops/test_top_k_pauses.py \
	tests/optim/test_adam_on_every_row.py \
	tests/ops/test_random_calls.py::test_the_cpu_plugin_agrees_with_the_reference \
	tests/tables/test_set_rows.py::test_a_reader_that_meets_half_a_write_waits_for_the_rest

CI_TARGETS += $(if $(CPU_BACKEND),sanitize)

.PHONY: sanitize sanitize-kit sanitize-pool sanitize-tests

sanitize: $(SANITIZED)/built $(STAMPS)/extra-test
	$(MAKE) $(SIDE_BY_SIDE) sanitize-kit sanitize-tests sanitize-pool

sanitize-kit: $(SANITIZED)/built
	$(SANITIZED_PYTHON) -m dispatch check $(SANITIZED_BACKEND) --strict $(ARGS)

# pytest's usual capture would swallow the report of a process that aborts.
sanitize-tests: $(SANITIZED)/built $(STAMPS)/extra-test
	$(SANITIZED_PYTHON) -m pytest -p no:cacheprovider --capture=sys $(SANITIZED_TESTS) \
		-k 'not [numpy' $(ARGS)

sanitize-pool: $(SANITIZED)/pool_stress
	TSAN_OPTIONS=halt_on_error=1 $(FIXED_ADDRESSES) $<

# Wider bag tiles unroll the same source, and would be most of the build. The kit's guard pages
# watch them in the ordinary one.
$(SANITIZED)/built: tools/sanitize.mk $(call files_under,plugins/common plugins/$(SANITIZED_BACKEND)) \
		| $(STAMPS)/extra-build
	$(call install_aside,$(SANITIZED)) $(SANITIZED_OPTIONS) \
		-Ccmake.build-type=Sanitize -Cinstall.strip=false -Ccmake.define.DISPATCH_NARROW_TILES=ON \
		-Ccmake.define.CMAKE_CXX_FLAGS='$(SANITIZER_FLAGS)' ./plugins/$(SANITIZED_BACKEND)
	$(SANITIZED_PYTHON) -c 'import dispatch_$(SANITIZED_BACKEND) as plugin; \
		assert plugin.__file__.startswith("$(SANITIZED)"), "another build shadows this one"'
	@touch $@

$(SANITIZED)/pool_stress: plugins/common/tests/pool_stress.cpp $(wildcard plugins/common/src/runtime/pool.*)
	$(PYTHON) plugins/common/generate_kernels.py plugins/$(CPU_BACKEND)/isa.toml $(@D)/generated
	$(CXX) -std=c++17 -O1 -g1 -fsanitize=thread -pthread -Wall -Wextra $(if $(STRICT),-Werror) \
		$(if $(filter avx2,$(CPU_BACKEND)),-mavx2 -mfma -mf16c) \
		-I$(@D)/generated -Iplugins/common/src -Iplugins/$(CPU_BACKEND)/src $(filter %.cpp,$^) -o $@
