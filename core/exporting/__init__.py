"""`pg.export`: tracing a function for a file format, and the ONNX format."""
