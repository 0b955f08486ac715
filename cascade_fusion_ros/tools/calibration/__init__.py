"""Registering the thermal image to the visible one, from footage or from picked points."""
