# Fine-tunes a trained adapter, and holds it to the adapter that it started from, so that it does not forget other sites.
# What is left out here comes from night.yaml.
architecture: night
epochs: 4
crops_per_pair: 4
settled_layers: 2
learning_rate: 0.0005
weight_decay: 0
validation_share: 0.1
labels_overrule_teacher: true
losses:
  teacher_answers: 0.5
  teacher_features: 30
