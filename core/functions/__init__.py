"""The array functions: they check arguments and spell them in ops."""
