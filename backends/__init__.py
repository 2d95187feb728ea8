"""The built-in backends, what they share, and the conformance suite."""
