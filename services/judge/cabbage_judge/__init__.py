"""Turns answers into scores, with a distribution per criterion."""
