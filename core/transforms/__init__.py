"""Function transforms over pytrees, a file for each."""
