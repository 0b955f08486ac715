"""Reading bags, videos and folders of images, replaying them through the pipeline, and writing the results."""
