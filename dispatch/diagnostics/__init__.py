"""What `dispatch info` reports."""

from typing import Any


def info() -> dict[str, Any]:
    """The backends, what each can do or why not, the settings, and which kernel each op gets.

    The result is plain JSON data. Accelerators are probed in another process, so calling this
    starts no driver.
    """
    from .report import full_report  # It needs modules that `import dispatch` should not pay for.

    return full_report()
