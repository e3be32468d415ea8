# `make test-oldest`: the tests that meet a dependency, with the oldest version of each that a
# pyproject.toml allows. They go in a folder of their own, in front of the environment's packages.
# PyTorch is left out, since its older wheels bring gigabytes of CUDA.

CI_TARGETS += test-oldest
OLDEST := $(abspath build/oldest)
OLDEST_OF := .:arrow,mpi,test plugins/$(CPU_BACKEND) plugins/opencl examples/plugin
OLDEST_TESTS := tests/arrays/test_{bag_forms,columns}.py tests/runtime/test_settings.py \
	tests/tables/test_{tables,files,foreign_files,indexing,named_features}.py \
	tests/cli/test_{commands,quantize_command}.py tests/tuning/test_tuning_store.py \
	tests/distributed plugins/common/tests/test_threads.py

.PHONY: test-oldest
test-oldest: SHELL := bash
test-oldest: install peers $(TEST_NEEDS) $(OLDEST)/installed
	PYTHONPATH=$(OLDEST) $(BIN)/dispatch check $(CPU_BACKEND) --strict
	PYTHONPATH=$(OLDEST) $(BIN)/python -m pytest -q -p no:cacheprovider $(OLDEST_TESTS) $(ARGS)

# These versions have wheels only up to Python 3.12. pip picks a pandas that works with them.
$(OLDEST)/installed: tools/oldest.py pyproject.toml $(wildcard */*/pyproject.toml) | $(BIN)/python
	rm -rf $(OLDEST)
	$(PIP) --only-binary :all: --no-compile --no-warn-conflicts --target $(OLDEST) \
		$$($(BIN)/python tools/oldest.py $(OLDEST_OF)) pandas
	@touch $@
