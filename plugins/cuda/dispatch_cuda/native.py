"""The compiled module. Loading it does not start the driver."""

import importlib
from typing import Any

BACKEND = __name__.partition(".")[0].removeprefix("dispatch_")

library: Any = importlib.import_module("._native", __package__)
