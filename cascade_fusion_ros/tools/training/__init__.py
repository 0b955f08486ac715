"""Training and fine-tuning the fusion models."""
