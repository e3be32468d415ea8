"""Hypothesis settings. Runs repeat exactly; DISPATCH_TEST_EFFORT=50 tries 50 times as much."""

import os

from hypothesis import HealthCheck, settings

EFFORT = int(os.environ.get("DISPATCH_TEST_EFFORT") or 1)


def examples(count):
    return settings(
        max_examples=count * EFFORT,
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
