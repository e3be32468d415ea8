"""The ops' conformance cases and sample workloads."""
