# The adapter for both cameras, from the stock YOLOv5n. The run is sized for one CPU core.
architecture: night
seed: 0
epochs: 4
crops_per_pair: 3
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
  keep: 2
  teacher_answers: 0
  teacher_features: 0
variation:
  least_zoom: 0.33
  large_crops: 0.3
  lying: 0.12
  shift_px: 6
  least_thermal_contrast: 0.3
  hot_day: 0.06
  dead_visible: 0.06
  dead_thermal: 0.1
  fog: 0.5
  partial_view: 0.1
