"""Fetching, starting and stopping the local servers."""
