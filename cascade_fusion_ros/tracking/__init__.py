"""Following people from frame to frame, and placing them in metres."""
