"""Each kind of task as a C function."""
