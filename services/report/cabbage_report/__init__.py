"""Turns events into SQL read models and leaderboards."""
