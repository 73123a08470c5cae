"""The calls that a run would make, and how large they would be."""
