"""The lowerings that need a native runtime: regions, routines and writes in place."""
