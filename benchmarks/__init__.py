"""Races against PyTorch, FBGEMM and others. Run `python -m benchmarks --help`."""
