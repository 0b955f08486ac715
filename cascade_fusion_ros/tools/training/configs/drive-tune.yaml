# Fine-tuning a trained drive model. What is left out here comes from drive.yaml.
architecture: drive
epochs: 6
learning_rate: 0.0008
