"""From a file of each kind to documents."""
