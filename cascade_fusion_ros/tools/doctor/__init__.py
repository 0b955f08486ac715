"""Looking at the cameras of a bag or a running system, and saying how to run with them."""
