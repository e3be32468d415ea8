"""Each module here has `rows()`, which yields its races, or `costs()`, which measures."""
