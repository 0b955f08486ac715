"""Running the vehicle's pipeline over a shelf of bags."""
