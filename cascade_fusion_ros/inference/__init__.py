"""Running the fusion and detection networks: with ONNX Runtime on the CPU, and with PyTorch on CUDA."""
