# The examples that download a model, and the ranks of the MPI tests.

TEST_NEEDS += $(STAMPS)/mpi
CI_TARGETS += test-real-table

.PHONY: test-real-table
test-real-table: install $(STAMPS)/extra-test $(STAMPS)/extra-examples
	$(BIN)/python -m pytest -m downloads tests/examples

# mpich brings mpiexec. Where it has no wheel, the MPI tests skip.
$(STAMPS)/mpi: | $(STAMPS)/core
	$(PIP) 'dispatch-kernels[mpi]' mpich || echo 'There is no MPI.'
	@touch $@

.PHONY: bench-sharded
bench-sharded: install $(STAMPS)/mpi
	$(BIN)/mpiexec -hosts 127.0.0.1 -n $(or $(RANKS),2) $(BIN)/python -m benchmarks.sharded
