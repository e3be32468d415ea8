"""The conformance kit: the op specs' cases on one backend, named so nothing stands in for it."""

from .kit import OpReport, Problem, check

__all__ = ["OpReport", "Problem", "check"]
