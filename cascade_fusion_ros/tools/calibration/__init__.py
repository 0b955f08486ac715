"""Finding how the two views lie on each other, from footage or picked points."""
