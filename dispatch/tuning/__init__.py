"""Racing kernels."""
