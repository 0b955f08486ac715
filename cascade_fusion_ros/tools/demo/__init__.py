"""The demo, and the player that publishes a recording as camera topics."""
