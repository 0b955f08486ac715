"""The ROS 2 nodes. They connect the pipeline's stages to topics, parameters and diagnostics."""
