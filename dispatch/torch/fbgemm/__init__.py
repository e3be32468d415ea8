"""FBGEMM's interface on our kernels."""
