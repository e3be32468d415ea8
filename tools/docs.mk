# `make docs` builds the manual as a site in build/docs, and fails on any warning.
# `make test-docs` runs the code in the docs. `make op-table` rewrites the table of ops by backend,
# or with ARGS=--check compares it with the registry. `make op-reference` rewrites its page.
# `make performance-page` rewrites that page and the README's figures from benchmarks/results.

CI_TARGETS += docs test-docs

.PHONY: docs op-reference op-table performance-page test-docs
test-docs: install $(STAMPS)/extra-test $(STAMPS)/opencl $(STAMPS)/mpi $(STAMPS)/peers
	$(BIN)/python -m pytest -m docs tests/docs
	$(BIN)/python tools/op_reference.py --check

performance-page: $(STAMPS)/extra-docs
	$(BIN)/python -m benchmarks.page

op-reference: $(STAMPS)/core
	$(BIN)/python tools/op_reference.py

op-table: install $(STAMPS)/opencl cuda-stand-in $(FOREIGN_BACKEND:%=cross-install-%) $(AVX512_NEEDS)
	$(WITH_AVX512) $(BIN)/python tools/op_table.py $(ARGS) $(CPU_BACKEND) $(DIST_OTHER_CPU) opencl
	$(call plugin_python,$(FOREIGN_BACKEND)) tools/op_table.py $(ARGS) $(FOREIGN_BACKEND)
	$(ON_STAND_IN) DISPATCH_DISABLE=opencl $(BIN)/python tools/op_table.py $(ARGS) cuda_stand_in

# The API reference imports `dispatch.torch`.
docs: $(STAMPS)/extra-docs $(STAMPS)/peers
	$(BIN)/python -m benchmarks.page --check
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs . build/docs
	@echo Open build/docs/docs/index.html
