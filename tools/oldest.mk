# `make test-oldest`: the tests that meet a dependency, with the oldest version of each that a
# pyproject.toml allows. They go in a folder of their own, in front of the environment's packages.
# PyTorch is left out, since its older wheels bring gigabytes of CUDA.

CI_TARGETS += test-oldest
OLDEST := $(abspath build/oldest)
# The oldest pyopencl has no wheel for Arm.
OLDEST_OF := .:arrow,mpi,test plugins/$(CPU_BACKEND) examples/plugin \
	$(if $(filter x86_64,$(MACHINE)),plugins/opencl)
OLDEST_TESTS := tests/arrays/test_{bag_forms,columns}.py tests/runtime/test_settings.py \
	tests/tables/test_{tables,files,foreign_files,named_features}.py \
	tests/cli/test_{commands,file_info,quantize_command}.py tests/tuning/test_tuning_store.py \
	tests/distributed plugins/common/tests/test_threads.py
OLDEST_SLOW := memory_does_not_grow or eight_processes or counts_each_backend or documented_launch
# The environment's pytest plugins may need the newer versions.
WITH_OLDEST := PYTHONPATH=$(OLDEST) PYTEST_DISABLE_PLUGIN_AUTOLOAD=1

.PHONY: test-oldest
test-oldest: private SHELL := bash
test-oldest: install peers $(TEST_NEEDS) $(OLDEST)/installed
	$(WITH_OLDEST) $(BIN)/dispatch check $(CPU_BACKEND) --strict
	$(WITH_OLDEST) $(BIN)/python -m pytest -q $(OLDEST_TESTS) -k 'not ($(OLDEST_SLOW))' $(ARGS)

# These versions have wheels only up to Python 3.12. pip picks a pandas that works with them.
$(OLDEST)/installed: tools/oldest.py pyproject.toml $(wildcard */*/pyproject.toml) | $(BIN)/python
	rm -rf $(OLDEST)
	$(PIP) --only-binary :all: --no-compile --no-warn-conflicts --target $(OLDEST) \
		$$($(BIN)/python tools/oldest.py $(OLDEST_OF)) pandas
	$(BIN)/python -m compileall -qq -x '/(tests|pandas)/' $(OLDEST)
	@touch $@
