"""bench-denormals on the user's own callable, program or ONNX model."""
