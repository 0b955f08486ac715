"""Running the networks on a device."""
