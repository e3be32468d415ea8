# `make test-opencl`: the whole conformance kit on the default device, then the kernels in Oclgrind.

APT_PACKAGES += libclblast1 oclgrind pocl-opencl-icd
TEST_NEEDS += $(STAMPS)/opencl
CI_TARGETS += test-opencl
DIST_WHEELS += opencl

.PHONY: check-opencl oclgrind-opencl test-opencl

test-opencl: $(STAMPS)/opencl $(STAMPS)/extra-test
	$(MAKE) $(SIDE_BY_SIDE) check-opencl oclgrind-opencl

check-opencl: $(STAMPS)/opencl
	$(BIN)/dispatch check opencl --strict $(ARGS)

oclgrind-opencl: $(STAMPS)/opencl $(STAMPS)/extra-test
	$(BIN)/python -m pytest -m oclgrind plugins/opencl/tests

bench: $(STAMPS)/opencl

# Where the system has no driver, PoCL comes as a wheel. Without either, the tests skip.
$(STAMPS)/opencl: plugins/opencl/pyproject.toml | $(STAMPS)/core
	$(PIP) --editable ./plugins/opencl
	$(BIN)/python -c 'import pyopencl; pyopencl.get_platforms()' 2>/dev/null || \
		$(PIP) --editable './plugins/opencl[pocl]' || echo 'There is no OpenCL driver.'
	@touch $@
