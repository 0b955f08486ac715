"""Measuring image quality, detection, tracking and ranging against ground truth."""
