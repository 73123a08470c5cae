"""Paired comparisons of models, and the ranks that follow from them."""
