"""Identification questions from labelled photos."""
