"""The layout of a packed matrix: panels of 16 columns, in steps along K."""

from __future__ import annotations

from typing import Any, NamedTuple

from numpy.typing import NDArray

PANEL_COLUMNS = 16


class PanelFormat(NamedTuple):
    """A step holds `group` values of K for each column: one operand of a dot product."""

    name: str
    stored: str
    group: int = 1
    steps_together: int = 1  # The number of steps is a multiple of this.

    def shape(self, depth: int, width: int) -> tuple[int, ...]:
        steps = -(-depth // (self.group * self.steps_together)) * self.steps_together
        panels = (-(-width // PANEL_COLUMNS), steps, PANEL_COLUMNS)
        return panels if self.group == 1 else (*panels, self.group)


SCALED = PanelFormat("scaled int8", "int8", 4, 2)
PANEL_FORMATS = {
    form.name: form
    for form in (
        PanelFormat("float32", "float32"),
        PanelFormat("float16", "float16"),
        PanelFormat("float64", "float64"),
        PanelFormat("bfloat16", "uint16", 2),
        PanelFormat("int8", "int8", 4),
        PanelFormat("uint8", "uint8", 4),
        SCALED,
    )
}


def write_columns(data: NDArray[Any], first: int, block: NDArray[Any]) -> None:
    """Store `block` as the columns from `first` on, which must start a panel."""
    panels, width = _grouped(data)[first // PANEL_COLUMNS :], block.shape[1]
    whole, rest = divmod(width, PANEL_COLUMNS)
    group = panels.shape[-1]
    for slot in range(group):
        rows = block[slot::group]
        target = panels[:, : len(rows), :, slot]
        body = rows[:, : width - rest].reshape(len(rows), whole, PANEL_COLUMNS)
        target[:whole] = body.swapaxes(0, 1)
        target[whole : whole + 1, :, :rest] = rows[:, width - rest :]


def padded_columns(panels: NDArray[Any]) -> NDArray[Any]:
    """Some panels as a matrix, with their padding."""
    count, steps, _, group = _grouped(panels).shape
    return _grouped(panels).transpose(1, 3, 0, 2).reshape(steps * group, count * PANEL_COLUMNS)


def has_zero_padding(data: NDArray[Any], depth: int, width: int) -> bool:
    group = _grouped(data).shape[-1]
    below = padded_columns(data[:, depth // group :])[depth % group :]
    return not (below.any() or data[width // PANEL_COLUMNS :, :, width % PANEL_COLUMNS :].any())


def _grouped(data: NDArray[Any]) -> NDArray[Any]:
    return data if data.ndim == 4 else data[..., None]
