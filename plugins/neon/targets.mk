# `make estimate-neon` reads the bag kernels' machine code and prints llvm-mca's estimates.

APT_PACKAGES += llvm-19

NEON_BUILD := $(if $(WHEELS),build/dist/neon/cmake,\
	$(if $(filter neon,$(CPU_BACKEND)),build/neon,build/cross-neon/cmake))

.PHONY: estimate-neon
estimate-neon: $(if $(WHEELS),,$(if $(filter neon,$(CPU_BACKEND)),install,build/cross-neon/built))
	$(BIN)/python plugins/neon/hot_loops.py $(NEON_BUILD)/_dispatch_kernels*.so
