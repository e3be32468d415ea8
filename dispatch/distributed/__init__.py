"""A table group spread over MPI ranks. It needs the `mpi` extra."""

from .placement import Shard
from .sharded import ShardedTableGroup

__all__ = ["Shard", "ShardedTableGroup"]
