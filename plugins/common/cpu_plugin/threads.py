"""Lets threadpoolctl see and limit the pool, as it does BLAS and OpenMP."""

import contextvars
from pathlib import Path

import threadpoolctl

import dispatch

from .native import LIBRARY

USER_API = "dispatch"


def show_pool_to_threadpoolctl() -> None:
    class PoolController(threadpoolctl.LibController):  # type: ignore[misc]
        """The first plugin's class serves every plugin's library."""

        user_api = internal_api = USER_API
        filename_prefixes = (LIBRARY,)

        def set_additional_attributes(self) -> None:
            self.internal_api = Path(self.filepath).parent.name.removeprefix("dispatch_")

        def get_num_threads(self) -> int:
            return _process_threads()

        def set_num_threads(self, num_threads: int) -> None:
            dispatch.set_num_threads(num_threads)

        def get_version(self) -> str:
            return dispatch.__version__

    threadpoolctl.register(PoolController)


def _process_threads() -> int:
    """threadpoolctl restores this value, so it must not be a `using` block's."""
    return contextvars.Context().run(dispatch.get_num_threads)
