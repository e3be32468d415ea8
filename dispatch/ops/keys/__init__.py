"""The hash table behind a `KeyedTable`."""
