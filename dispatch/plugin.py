"""All that a plugin imports.

A plugin is a module in the entry-point group `dispatch`; the entry's name is the backend's. It
marks the hooks `dispatch_probe`, `dispatch_kernels`, `dispatch_ops` and `dispatch_device` with
`hookimpl`, and may set two attributes:

    PLUGIN_API = 3               the oldest API_VERSION that it works with
    DEVICE_KIND = "accelerator"  probe only when asked for; the default is "cpu"
"""

from .arrays.convert import as_choice, as_flag, as_floats, as_indices, as_int
from .arrays.device_api import Device, DeviceArray, Fault
from .arrays.holders import ArrayHolder, device_of
from .arrays.reading import as_array
from .arrays.shapes import ArrayShape
from .arrays.tensor_access import TensorAccess, tensor_access, tensor_maker
from .ops.bags.checked import bags_of, checked_bags
from .ops.bags.embedding_bag import BagOperands
from .ops.bags.forms import Bags
from .ops.bags.modes import feature_modes
from .ops.bags.rounding import result_type
from .ops.products.matrices import Product, product_of
from .ops.table_options import row_options
from .optim import Step
from .runtime.calls import spec_of
from .runtime.cpus import cache_bytes
from .runtime.errors import BackendError, InvalidInput
from .runtime.guards import GuardSupport
from .runtime.hooks import API_VERSION, hookimpl
from .runtime.kernel import Config, Kernel, Launch, Probe, Runner, requires
from .runtime.operands import Role
from .runtime.options import Option, options_for
from .runtime.patches import PATCH_COUNTS, reading_in_turns, rerun_if_torn, takes_turns
from .runtime.policy import current_settings
from .runtime.recipes import ALL_AXES, FIRST_AXIS, LEADING_AXES, NO_AXES, Recipe
from .runtime.signature import Signature
from .runtime.spec import Arguments, Case, Expected, OpSpec, Prepared, Work, Workload
from .tables.formats import ROW_FORMATS, row_bytes, row_format
from .tables.group import TableGroup
from .tables.packed import PackedMatrix
from .tables.rows import RowFormat
from .tables.storage import row_chunks
from .tables.table import Table, as_table

__all__ = [
    "ALL_AXES",
    "API_VERSION",
    "FIRST_AXIS",
    "LEADING_AXES",
    "NO_AXES",
    "PATCH_COUNTS",
    "ROW_FORMATS",
    "Arguments",
    "ArrayHolder",
    "ArrayShape",
    "BackendError",
    "BagOperands",
    "Bags",
    "Case",
    "Config",
    "Device",
    "DeviceArray",
    "Expected",
    "Fault",
    "GuardSupport",
    "InvalidInput",
    "Kernel",
    "Launch",
    "OpSpec",
    "Option",
    "PackedMatrix",
    "Prepared",
    "Probe",
    "Product",
    "Recipe",
    "Role",
    "RowFormat",
    "Runner",
    "Signature",
    "Step",
    "Table",
    "TableGroup",
    "TensorAccess",
    "Work",
    "Workload",
    "as_array",
    "as_choice",
    "as_flag",
    "as_floats",
    "as_indices",
    "as_int",
    "as_table",
    "bags_of",
    "cache_bytes",
    "checked_bags",
    "current_settings",
    "device_of",
    "feature_modes",
    "hookimpl",
    "options_for",
    "product_of",
    "reading_in_turns",
    "requires",
    "rerun_if_torn",
    "result_type",
    "row_bytes",
    "row_chunks",
    "row_format",
    "row_options",
    "spec_of",
    "takes_turns",
    "tensor_access",
    "tensor_maker",
]
