"""Copying one array between the host and a device."""

from __future__ import annotations

import numpy as np

from .arrays import Array
from .device_api import Device, DeviceArray


def upload(array: Array, device: Device) -> Array:
    """A host array's copy on the device. A device array stays where it is."""
    if isinstance(array, DeviceArray):
        return array
    return device.upload(np.asarray(array, array.dtype.newbyteorder("="), order="C"))


def download(array: Array) -> Array:
    """A device array's copy on the host. A host array stays where it is."""
    return array.to_host() if isinstance(array, DeviceArray) else array
