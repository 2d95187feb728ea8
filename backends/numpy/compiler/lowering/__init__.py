"""The lowerings that need a native runtime: regions, routines, layers and writes in place."""
