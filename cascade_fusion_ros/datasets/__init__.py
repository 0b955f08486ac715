"""Folders of image pairs and their labels."""
