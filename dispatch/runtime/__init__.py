"""Plugin loading, policy and selection. Knows no op or backend by name."""
