"""Running the pipeline over many bags, and reviewing the people that it found."""
