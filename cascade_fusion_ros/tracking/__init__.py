"""Tracking people from frame to frame, and estimating their positions in metres."""
