"""Folders of images and their labels, in the layouts that data sets and labelling tools use."""
