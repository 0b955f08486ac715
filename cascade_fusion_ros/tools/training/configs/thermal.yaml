# The stock YOLOv5n fine-tuned on thermal alone, to compare night with. It trains as night.yaml does, but
# leaves out frames without a thermal image, so it takes more crops from each of the others.
architecture: thermal
seed: 0
epochs: 4
crops_per_pair: 4
batch_size: 8
crop: 160
alarm_share: 0.35
learning_rate: 0.0015
weight_decay: 0.15
second_moment: 0.99
schedule: cosine
average: 0.998
mixed_precision: true
validation_share: 0.05
losses:
  detection: 1
  floor: 0.03
variation:
  least_zoom: 0.33
  large_crops: 0.3
  lying: 0.12
  shift_px: 0
  least_thermal_contrast: 0.3
  hot_day: 0.06
  dead_visible: 0
  dead_thermal: 0
