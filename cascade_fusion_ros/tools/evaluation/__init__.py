"""Measuring image quality, detection and speed."""
