"""Turns sources into questions and images, and plans a run's work."""
