"""The suite that says whether a backend gives the same answers as every other."""
