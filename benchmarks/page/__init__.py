"""The performance page and the headline figures, from templates and the saved results."""
