"""Moving jagged and pooled data about."""
