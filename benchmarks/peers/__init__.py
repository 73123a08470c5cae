"""cabbage beside Inspect AI and a bare SDK loop. docs/performance.md gives the method."""
