"""Timing the models and the nodes."""
