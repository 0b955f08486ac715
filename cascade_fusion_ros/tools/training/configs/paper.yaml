# Section 3.1 of the paper. It gives no crop size and only the first learning rate, so
# crop, crops_per_pair and schedule are ours.
architecture: paper
seed: 0
epochs: 50
crops_per_pair: 2
batch_size: 6
crop: 64
learning_rate: 0.001
weight_decay: 0
schedule: cosine
average: 0.99
mixed_precision: true
validation_share: 0.1
losses:
  fidelity: 2.8  # alpha1 x beta1
  smoothness: 1  # alpha1 x beta2
  intensity: 0.1  # alpha2
  gradient: 1.5  # alpha2 x lambda
delays:
  # Equation 11 is blind to an edge's sign. Equation 10 goes first, so that warm people start out bright.
  gradient: 400
