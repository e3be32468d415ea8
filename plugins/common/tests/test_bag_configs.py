"""The default prefetch distance, on cores with a small and a large second-level cache."""

import importlib

import pytest


@pytest.fixture
def configs(cpu_backend):
    return importlib.import_module(f"dispatch_{cpu_backend}.kernels.bag_configs")


@pytest.mark.parametrize(
    ("dtype", "dim", "table_bytes", "distances"),
    [
        ("int8", 64, 1 << 14, (0, 0)),
        ("float16", 32, 1 << 17, (16, 0)),
        ("int8", 128, 1 << 16, (16, 16)),
        ("float32", 200, 1 << 20, (16, 8)),
        ("float32", 384, 1 << 22, (16, 8)),
        ("float32", 768, 1 << 22, (8, 8)),
        ("float16", 1024, 1 << 21, (4, 4)),
        ("int8", 64, 1 << 22, (16, 32)),
        ("float32", 16, 1 << 28, (128, 128)),
        ("float32", 64, 1 << 28, (32, 64)),
        ("float32", 128, 1 << 28, (16, 32)),
        ("float32", 384, 1 << 28, (16, 16)),
        ("float16", 1024, 1 << 28, (8, 16)),
        ("int8", 384, 1 << 28, (64, 64)),
    ],
)
def test_default_distance(configs, monkeypatch, dtype, dim, table_bytes, distances):
    signature = {"table_bytes": table_bytes, "mode": "max", "lookups": 1 << 16}
    for cache, distance in zip((1 << 19, 1 << 20), distances, strict=True):
        monkeypatch.setattr(configs, "cache_bytes", lambda level, size=cache: size)
        offered = [
            config["prefetch"] for config in configs.bag_configs(signature, [(dtype, dim)], ())
        ]
        assert offered[0] == distance
        assert sorted(set(offered)) == list(configs.PREFETCH_DISTANCES)


@pytest.mark.parametrize(
    ("cache", "tables", "distance"), [(1 << 19, 26, 32), (1 << 19, 1, 128), (1 << 20, 26, 128)]
)
def test_few_look_ups_to_a_table_are_fetched_nearer(configs, monkeypatch, cache, tables, distance):
    monkeypatch.setattr(configs, "cache_bytes", lambda level: cache)
    signature = {"table_bytes": 1 << 28, "mode": "max", "lookups": 4096}
    assert configs.bag_configs(signature, [("int8", 64)] * tables, ())[0]["prefetch"] == distance
