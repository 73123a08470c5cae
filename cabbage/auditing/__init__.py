"""Bundling a run into one file, verifying that file, and importing it. docs/audit.md gives the format."""
