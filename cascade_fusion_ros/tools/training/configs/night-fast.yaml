# Prunes an adapter to about half of its time, for people alone, and distils it from night. Without --init it starts
# from night. An --init that is small enough already is only distilled. What is left out here comes from night.yaml.
architecture: night
epochs: 16
crops_per_pair: 3
batch_size: 16
alarm_share: 0.2
crops_per_view: 8
learning_rate: 0.001
orthogonal_steps: true
orthogonal_gain: 1.3
weight_decay: 0
validation_share: 0.01
teacher: night
pruning:
  cost: 0.53
  duration: 0.25
losses:
  detection: 0.5
  floor: 0.015
  keep: 0
  teacher_answers: 0.2
  teacher_features: 8
variation:
  large_crops: 0.42
  very_large_crops: 0.07
  dead_thermal: 0.18
  dead_visible: 0.04
  fog: 0.3
