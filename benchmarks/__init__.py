"""Each interface and command, timed in turns with its baseline. It is for developers, and is not installed."""
