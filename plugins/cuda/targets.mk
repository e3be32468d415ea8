# `make test-cuda`: the real wheel, and the same code on a CPU stand-in. It needs no GPU and uses
# one if there is one. Where nvcc is missing or too old, or with NVCC= , it installs its own.
# `make gpu-check`: everything that takes a GPU, or just some STEPS, with no network.
# `make gpu-wheels` prepares it.

ifeq ($(shell uname -s),Linux)
CI_TARGETS += test-cuda
DIST_WHEELS += cuda
DIST_NEEDS += build/cuda/built
endif

NVCC ?= $(shell nvcc --list-gpu-code 2>/dev/null | grep -q sm_100 && command -v nvcc)
GPU_WHEELS ?= build/gpu-wheels
OWN_CUDA := build/cuda/toolkit/nvidia/cu13
STAND_IN := build/cuda/stand-in
CUDA_JOBS := cuda-wheel-tests cuda-stand-in-tests cuda-kit-reversed-0 cuda-kit-reversed-1

# Python is not built with AddressSanitizer, so its library has to be loaded first. With no pool,
# every block has its exact size.
ON_STAND_IN = PYTHONPATH=$(abspath $(STAND_IN)/site) DISPATCH_CUDA_POOL_MIB=0 \
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0:allocator_may_return_null=1
CUDA_PYTEST = $(BIN)/python -m pytest -q -rfE -p no:cacheprovider plugins/cuda/tests

.PHONY: $(CUDA_JOBS) cuda-stand-in dist-wheel-cuda gpu-check gpu-wheels test-cuda

test-cuda: $(STAMPS)/extra-build $(STAMPS)/extra-dist $(STAMPS)/extra-test
	$(MAKE) $(SIDE_BY_SIDE) $(CUDA_JOBS)

cuda-wheel-tests: build/cuda/built
	PYTHONPATH=$(abspath build/cuda/site) DISPATCH_TEST_CUDA=cuda \
		DISPATCH_TEST_CUDA_LOG=build/cuda/build.log $(CUDA_PYTEST)

cuda-stand-in-tests: cuda-stand-in
	$(ON_STAND_IN) DISPATCH_TEST_CUDA=cuda_stand_in $(CUDA_PYTEST)

# The second run also has an H100's multiprocessors, and runs its work as early as it may.
cuda-kit-reversed-1: LIKE_A_GPU := STAND_IN_MULTIPROCESSORS=132 STAND_IN_EAGER=1
cuda-kit-reversed-0 cuda-kit-reversed-1: cuda-kit-reversed-%: cuda-stand-in
	$(ON_STAND_IN) $(LIKE_A_GPU) STAND_IN_REVERSED=$* \
		$(BIN)/dispatch check cuda_stand_in --strict --seed $* $(ARGS)

# Ninja would otherwise try to join make's jobserver, which a plain recipe cannot reach.
cuda-stand-in: $(STAMPS)/extra-build
	$(BIN)/cmake -S plugins/cuda/tests/stand_in -B $(STAND_IN) -G Ninja --log-level=WARNING \
		-DCMAKE_CXX_COMPILER="$$(command -v g++)" -DPython_EXECUTABLE=$(BIN)/python \
		-Dpybind11_DIR="$$($(BIN)/python -m pybind11 --cmakedir)" \
		-DDISPATCH_WERROR=$(if $(STRICT),ON,OFF)
	MAKEFLAGS= $(BIN)/ninja --quiet -C $(STAND_IN)

# From the sdist, so that the wheel that is tested is the one that `make dist` ships.
build/cuda/built: $(call files_under,plugins/cuda plugins/common/src/guard) \
		$(if $(NVCC),,$(OWN_CUDA)/lib64) | $(STAMPS)/extra-build $(STAMPS)/extra-dist \
		$(TOOLCHAIN:%=%/made)
	rm -rf build/cuda/wheel build/cuda/site && mkdir -p $(@D)
	$(call with_release_compiler,$(MACHINE)) \
		MAKEFLAGS= CUDACXX=$(or $(NVCC),$(abspath $(OWN_CUDA)/bin/nvcc)) \
		$(BIN)/python -m build --no-isolation $(WERROR) --outdir build/cuda/wheel plugins/cuda \
		>build/cuda/build.log 2>&1 || \
		{ grep -v '^ptxas info' build/cuda/build.log; exit 1; }
	$(PIP) --no-deps --target build/cuda/site build/cuda/wheel/*.whl
	@touch $@

# nvcc looks in lib64, which its packages lack.
$(OWN_CUDA)/lib64: plugins/cuda/toolkit.txt | $(BIN)/python
	rm -rf build/cuda/toolkit
	$(PIP) --no-deps --target build/cuda/toolkit --requirement $<
	ln -s lib $@

dist-wheel-cuda: build/cuda/built
	$(BIN)/auditwheel repair --wheel-dir dist build/cuda/wheel/*.whl

gpu-wheels: | $(BIN)/python
	$(BIN)/python plugins/cuda/tests/gpu_wheels.py $(GPU_WHEELS) $(ARGS)

# On the machine's own Python, which has PyTorch and CuPy, and not on one in $(VENV).
# With `exec`, a signal that make passes on reaches the script and not just its shell.
gpu-check:
	PATH="$${PATH#$(BIN):}"; exec $(PYTHON) plugins/cuda/tests/gpu_check.py $(GPU_WHEELS) $(STEPS)
