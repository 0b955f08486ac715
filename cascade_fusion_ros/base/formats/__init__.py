"""What image file formats need beyond a call to OpenCV."""
