"""A table group spread over MPI ranks. It needs the `mpi` extra."""

from ._placement import Shard
from ._sharded import ShardedTableGroup

__all__ = ["Shard", "ShardedTableGroup"]
