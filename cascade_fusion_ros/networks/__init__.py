"""The fusion networks and the YOLOv5 detector: their PyTorch modules, their ONNX graphs and their files."""
