"""`dispatch quantize`."""

import functools
import sys
from pathlib import Path

import click
from rich.filesize import decimal
from rich.progress import Progress

from ..keyed.files import members_in
from ..keyed.table import KeyedTable
from ..tables.checkpoints import INDEX_SUFFIX, checkpoint_files, opened_table
from ..tables.conversion import convert, tables_in
from ..tables.encoding import METHODS, as_method
from ..tables.formats import PACKED_LAYOUTS, TABLE_TYPES, row_format
from .output import UserPath, console, json_option, output_file, print_json


@click.command()
@click.argument("source", metavar="IN", type=UserPath(exists=True))
@click.argument("target", metavar="OUT", type=output_file)
@click.option("--dtype", type=click.Choice(TABLE_TYPES), default="int8", show_default=True)
@click.option("--layout", type=click.Choice(PACKED_LAYOUTS), help="For integers; by default fused.")
@click.option("--method", type=click.Choice(METHODS), help="For integers; below 8 bits, fit.")
@click.option("--tensor", metavar="NAME", help="Which tensor of IN, if it has several matrices.")
@click.option("--scales", metavar="NAME", help="The tensor that scales its rows, or 'none'.")
@json_option
def quantize(
    source: Path,
    target: Path,
    dtype: str,
    layout: str | None,
    method: str | None,
    tensor: str | None,
    scales: str | None,
    as_json: bool,
) -> None:
    """Convert a table, keyed or not, or a saved group, of any size, to another type.

    IN is a safetensors or .npy file, or a model's folder or index, and is only read. OUT is
    replaced whole or not at all.
    """
    try:
        row = row_format(dtype, layout)
        as_method(method, row)
        with opened_table(source, tensor) as (saved, tensor):
            members = {} if tensor or scales else members_in(saved)
            members = members or {**tables_in(saved, tensor, False if scales == "none" else scales)}
        tables = {p: t.storage if isinstance(t, KeyedTable) else t for p, t in members.items()}
        read = (source, *source.glob(f"*{INDEX_SUFFIX}"), *checkpoint_files(source)[0])
        if target.exists() and any(file.exists() and target.samefile(file) for file in read):
            raise ValueError(f"OUT is the same file as IN, whose values would be lost: {target}")
        rows, stored = (sum(map(len, each.values())) for each in (members, tables))
        with Progress(
            console=console(stderr=True), disable=as_json and not sys.stderr.isatty()
        ) as progress:
            advance = functools.partial(progress.advance, progress.add_task(dtype, total=stored))
            errors = convert(saved, tables, target, row, method, advance)
    except (ValueError, OSError, MemoryError) as error:
        raise click.ClickException(f"{error}; nothing was written") from None
    size, source_size = target.stat().st_size, sum(table.nbytes for table in tables.values())
    single = tables.get("")
    if as_json:
        print_json(
            {
                "rows": rows,
                **({"dim": single.dim} if single else {"tables": len(tables)}),
                "dtype": dtype,
                "source_bytes": source_size,
                "bytes": size,
                "largest_error": errors.largest,
                "relative_rms_error": errors.relative_rms,
                "worst_cosine": errors.worst_cosine,
            }
        )
        return
    shape = f"[{rows}, {single.dim}]" if single else f" group of {len(tables)}"
    click.echo(f"{target}: {dtype}{shape}, {decimal(size)} from {decimal(source_size)}")
    click.echo(
        f"Largest change {errors.largest:.3g}, relative RMS {errors.relative_rms:.3g};"
        f" worst row's cosine {errors.worst_cosine:.5f}"
    )
