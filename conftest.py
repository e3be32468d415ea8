"""Fixtures for all the tests, the plugins' too."""

import functools
import os
import sys

import numpy as np
import pytest

import support
from dispatch.runtime import policy, registry, routes

CPU_PLUGINS = [pytest.param(name, marks=pytest.mark.host) for name in support.TESTED_CPU_BACKENDS]


@pytest.fixture(autouse=True, scope="session")
def no_user_settings(tmp_path_factory):
    """Keeps the developer's own settings and tuning results out of the tests."""
    home = tmp_path_factory.mktemp("settings")
    (home / "dispatch.toml").touch()
    with pytest.MonkeyPatch.context() as patch:
        for name in ("BACKEND", "PREFER", "DISABLE", "NUM_THREADS", "TUNING", "CHECKS"):
            patch.delenv(f"DISPATCH_{name}", raising=False)
        patch.delenv("OMP_NUM_THREADS", raising=False)
        patch.setenv("DISPATCH_CONFIG", str(home / "dispatch.toml"))
        patch.setenv("DISPATCH_CACHE_DIR", str(home / "cache"))
        patch.setattr(policy, "_process_settings", None)
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=CPU_PLUGINS)
def cpu_backend(request, monkeypatch):
    """Runs a test on each CPU plugin, by name, with the others turned off here and in children."""
    name = support.usable(request.param)
    if others := [other for other in support.CPU_BACKENDS if other != name]:
        request.getfixturevalue("fresh_dispatch")
        monkeypatch.setenv("DISPATCH_DISABLE", ",".join(others), prepend=",")
    return name


@pytest.fixture(params=["numpy", *CPU_PLUGINS])
def backend(request):
    """Runs a test on the reference and on each CPU plugin, named so that it has no fallback."""
    name = support.usable(request.param)
    with policy.using(backend=name):
        yield name


@pytest.fixture
def fresh_dispatch(monkeypatch):
    """Settings, plugins and choices are found anew in this test, and forgotten after it."""
    found = registry.installed()
    discover = registry._discover.__wrapped__
    monkeypatch.setattr(registry, "_discover", functools.cache(lambda: {**discover(), **found}))
    monkeypatch.setattr(policy, "_process_settings", None)
    token = policy._current.set(policy.Policy({}))
    yield
    policy._current.reset(token)
    routes.forget_choices()


@pytest.fixture
def add_plugin(fresh_dispatch, monkeypatch, tmp_path):
    """`add_plugin(name, source)` installs a plugin, for this process and for its children."""
    folder = tmp_path / "site"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    names = []

    def add(name, source):
        names.append(name)
        support.write_plugin(folder, name, source)

    yield add
    for name in names:
        sys.modules.pop(f"plugin_{name}", None)


@pytest.fixture
def long_calls(cpu_backend, fresh_dispatch, monkeypatch):
    """Lists the ops of the calls that the guard did not run."""
    seen, long_path = [], routes.Route.run

    def run(route, *call):
        seen.append(route.spec.name)
        return long_path(route, *call)

    monkeypatch.setattr(routes.Route, "run", run)
    with policy.using(backend=cpu_backend):
        yield seen
