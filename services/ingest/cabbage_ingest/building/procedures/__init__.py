"""Questions from lists of steps."""
