# a_from_b takes points of frame b into frame a, in metres. Sizes: width, height.
format_version: 2
visible:
  size: [320, 240]
  focal: [300.0, 301.0]
  centre: [158.0, 121.0]
  distortion_model: plumb_bob
  distortion: [-0.2, 0.05, 0.001, 0.0, 0.0]
thermal:
  size: [160, 130]
  focal: [170.0, 170.0]
  centre: [80.0, 66.0]
  distortion_model: equidistant
  distortion: [0.02, 0.0, 0.0, 0.0]
thermal_from_visible:
- [1.0, 0.0, 0.0, 0.12]
- [0.0, 1.0, 0.0, 0.0]
- [0.0, 0.0, 1.0, 0.0]
- [0.0, 0.0, 0.0, 1.0]
base_from_visible:
- [0.0, -0.049979, 0.99875, 0.0]
- [-1.0, 0.0, 0.0, 0.0]
- [0.0, -0.99875, -0.049979, 1.4]
- [0.0, 0.0, 0.0, 1.0]
distance_m: 15.0
telemetry_rows: [2, 0]
