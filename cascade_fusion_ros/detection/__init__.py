"""Finding people with YOLOv5."""
