"""Converted models in other processes, on the CPU."""

from pathlib import Path

import pytest

import support

pytestmark = pytest.mark.host


def test_workers_shared_memory_and_replicas(tmp_path):
    script = Path(__file__).with_name("in_processes.py")
    settings = {"PYTHONPATH": support.ROOT / "tests", "GLOO_SOCKET_IFNAME": "lo"}
    printed = support.run(script, tmp_path, env=settings).stdout
    assert printed.split() == [
        "data_loader_workers",
        "shared_memory",
        "converting_in_a_worker",
        "replicas",
    ]
