"""Turns a prompt into one model's recorded answer."""
