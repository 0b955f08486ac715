"""The stages that turn frames into a fused image and tracks, and the public Python interface."""
