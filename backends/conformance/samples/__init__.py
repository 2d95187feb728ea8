"""The rows of the conformance table, a module per family of ops."""
