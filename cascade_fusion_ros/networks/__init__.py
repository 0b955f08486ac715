"""The networks in PyTorch: what is trained, what runs on CUDA, and the reference for other paths."""
