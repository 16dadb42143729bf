"""Runs the user's callable or ONNX model for bench-denormals."""
