"""Training and fine-tuning of the fusion models and of the detector's adapters."""
