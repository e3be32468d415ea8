# `make test-python-3.13` builds this machine's baseline CPU plugin for another Python, from
# conda-forge, and runs the conformance kit and the tests there. 3.14t is the free-threaded build.
# It needs micromamba. CXX picks the compiler, NARROW=ON builds only the narrow bag tiles, and
# PLUGIN=avx512 tests that plugin instead.

NARROW ?= OFF
PLUGIN ?= $(CPU_BACKEND)

APT_PACKAGES += clang
CI_TARGETS += ci-python

.PHONY: ci-python
# One build serves as the test of both Clang and free threading.
ci-python:
ifneq ($(HAS_CONDA_FORGE),)
	$(MAKE) CXX=clang++ NARROW=ON test-python-3.14t
else
	@echo 'Without micromamba on x86-64, Clang is tried with this Python, and no other Python is.'
	export CXX=clang++ && $(call install_aside,$(abspath build/clang)) $(WERROR) \
		-Ccmake.define.DISPATCH_NARROW_TILES=ON ./plugins/$(CPU_BACKEND)
	PYTHONPATH=build/clang/site $(BIN)/dispatch check $(CPU_BACKEND) --strict
endif

.PRECIOUS: build/python-%/bin/python
build/python-%/bin/python:
	$(call conda_environment,build/python-$*) pip \
		$(if $(filter %t,$*),python-freethreading=$(*:t=),python=$*)

# Not STRICT: the peers, OpenCL and MPI are not installed there.
# Building safetensors would need Rust.
test-python-%: build/python-%/bin/python
	$< -m pip install --quiet --only-binary safetensors --editable '.[build,test]'
	$(call compile_checkout,$<)
	PATH=$(abspath $(<D)):$$PATH CXX=$(CXX) $< -m pip install --quiet --no-build-isolation $(WERROR) \
		-Cbuild-dir=$(abspath build/python-$*/cmake-$(PLUGIN)) \
		-Ccmake.define.DISPATCH_NARROW_TILES=$(NARROW) \
		$(if $(filter avx512,$(PLUGIN)),$(AVX512_OPTIONS)) ./plugins/$(PLUGIN)
	$< -m dispatch check $(PLUGIN) --strict
	DISPATCH_TEST_STRICT= DISPATCH_TEST_CPU_BACKEND=$(PLUGIN) $< -m pytest -q -rfE -p no:cacheprovider \
		$(if $(filter $(CPU_BACKEND),$(PLUGIN)),tests) plugins/common $(ARGS)
