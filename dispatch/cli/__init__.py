"""The `dispatch` command."""

from typing import Any

import click

from .._version import __version__
from ..runtime.errors import BackendError, ConfigError, UnknownOpError
from .bench import bench
from .check import check
from .gemm_bench import gemm_bench
from .gemm_tuner import gemm_tuner
from .info import info
from .profile import profile
from .quantize import quantize
from .tune import tune


class _Commands(click.Group):
    """Bad input ends a command with its message, and no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click ends quietly on it.
            raise
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{place}{error.strerror or error}") from None
        except (BackendError, ConfigError, MemoryError, UnknownOpError, ValueError) as error:
            raise click.ClickException(str(error) or type(error).__name__) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Fast kernels for embedding models, with pluggable hardware backends."""


for command in (bench, check, gemm_bench, gemm_tuner, info, profile, quantize, tune):
    # click would cut the summary at the line's end, and this way wraps it.
    command.short_help = " ".join((command.help or "").partition("\n\n")[0].split())
    main.add_command(command)
