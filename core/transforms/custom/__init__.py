"""Functions with derivatives of the user's own."""
