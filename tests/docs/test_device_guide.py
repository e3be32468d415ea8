import re

import numpy as np

import dispatch
from dispatch.testing import check
from support import ROOT, W


def test_the_guides_device_passes_the_kit_and_holds_tables(add_plugin):
    page = (ROOT / "docs/extending.md").read_text().partition("## Adding a device")[2]
    add_plugin("toy", re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    (report,) = check("toy", strict=True)
    assert report.passed and report.failures == []
    offsets = dispatch.ops.lengths_to_offsets(dispatch.to_device(np.array([2, 3]), "toy"))
    assert (offsets.device, dispatch.to_host(offsets).tolist()) == ("toy", [0, 2, 5])
    table = dispatch.to_device(dispatch.Table.from_array(W, "bfloat16"), "toy")
    np.testing.assert_array_equal(dispatch.to_host(table).to_array(), W)
