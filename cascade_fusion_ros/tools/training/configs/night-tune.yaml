# Fine-tuning a trained adapter. What is left out here comes from night.yaml.
architecture: night
epochs: 4
crops_per_pair: 4
settled_layers: 2
learning_rate: 0.0005
weight_decay: 0
validation_share: 0.1
