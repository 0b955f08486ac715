"""Folders, videos and bags as sources and sinks of frames."""
