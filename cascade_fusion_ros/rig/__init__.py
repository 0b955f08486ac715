"""The sensor rig: camera intrinsics and extrinsics, TF, thermal-to-visible registration, and lidar scans."""
