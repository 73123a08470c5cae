"""Versioned events, work messages and subjects. No I/O."""
