"""The first stage: decoding, time synchronisation and camera health. Thermal tone mapping is here too."""
