"""Exporting the networks as ONNX graphs."""
