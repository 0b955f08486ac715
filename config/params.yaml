# Every parameter at its default; docs/parameters.md describes them. Copy what you change, and pass it as params_file.
/**/fusion_node:
  ros__parameters:
    mask: ""
    autostart: true
    device: "auto"
    threads: 0
    compile: false
    cameras: "both"
    model: "drive"
    calibration: ""
    base_frame: "base_link"
    base_height_m: 0.0
    camera_height_m: 0.0
    camera_pitch_deg: 0.0
    odom_frame: "odom"
    output:
      reliability: "reliable"
    visible:
      reliability: "auto"
      lens: "auto"
      transport: "auto"
      encoding: ""
    thermal:
      reliability: "auto"
      lens: "auto"
      transport: "auto"
      encoding: ""
      swap_bytes: false
      black_hot: false
      crop_top: 0
      crop_bottom: 0
      window_low: 0.0
      window_high: 0.0
      smoothing_s: 1.0
    rig:
      distance_m: 20.0
      correct_shift: true
    sync:
      policy: "nearest"
      max_skew_s: 0.06
      max_wait_s: 0.1
      max_delay_s: 0.25
      thermal_offset_s: 0.0
      hold_thermal: false
    faults:
      timeout_s: 0.2
      detect_frozen: true
      detect_blocked: true
      soiling_model: ""
      grace_s: 1.5
      without_thermal: "stop"
      policy: "continue"
/**/detector_node:
  ros__parameters:
    device: "auto"
    threads: 0
    compile: false
    autostart: true
    mask: ""
    score_threshold: 0.25
    track_probability: 0.9
    vehicle_width_m: 2.0
    weights: ""
    adapter: "auto"
    classes: ["person"]
    nms_threshold: 0.45
    input_size: 0
    distant: "auto"
    horizon: -1.0
    calibration: ""
    base_frame: "base_link"
    base_height_m: 0.0
    camera_height_m: 0.0
    camera_pitch_deg: 0.0
    odom_frame: "odom"
    output:
      reliability: "reliable"
    input:
      reliability: "auto"
      lens: "auto"
      transport: "auto"
    faults:
      timeout_s: 0.2
      detect_frozen: true
      detect_blocked: true
      soiling_model: ""
      grace_s: 1.5
      without_thermal: "stop"
/**/tracker_node:
  ros__parameters:
    autostart: true
    mask: ""
    score_threshold: 0.25
    track_probability: 0.9
    vehicle_width_m: 2.0
    calibration: ""
    base_frame: "base_link"
    base_height_m: 0.0
    camera_height_m: 0.0
    camera_pitch_deg: 0.0
    odom_frame: "odom"
    output:
      reliability: "reliable"
    input:
      reliability: "auto"
      lens: "auto"
    boxes:
      width: 0
      height: 0
      resize: "stretched"
      person_class: ""
      default_score: 0.0
