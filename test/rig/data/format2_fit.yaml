# homography: thermal pixel to visible pixel, row by row. Sizes: width, height.
format_version: 2
homography: [1.6, 0.02, 30.0, -0.02, 1.6, 15.0, 0.0, 0.0, 1.0]
radial: -0.05
visible_size: [320, 240]
thermal_size: [160, 128]
