"""`pg.export`: tracing a function for a file format, and the formats `onnx/` and `c/`."""
