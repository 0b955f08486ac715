# The soiling model, which finds caps, dirt and defocus on either camera. docs/camera-health.md has its model card.
architecture: soiling
seed: 0
epochs: 44
steps_per_epoch: 500
batch_size: 32
learning_rate: 0.005
weight_decay: 0.03
second_moment: 0.98  # Adam's beta 2
orthogonal_steps: true  # Muon for the convolutions
orthogonal_gain: 0.2
validation_share: 0.05
visible_fraction: 0.25  # of the examples
covered_fraction: 0.55  # of the examples; the others are clean
mined_fraction: 0.1  # of each batch: clean examples on which the network raised a false alarm earlier
clean_weight: 1.5  # in the loss, of a cell in a clean example, since a false failure stops a vehicle
