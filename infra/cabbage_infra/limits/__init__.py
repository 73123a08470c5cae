"""Limits that hold across all workers together, through counters on the bus."""
