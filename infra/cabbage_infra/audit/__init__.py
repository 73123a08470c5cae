"""What a run links, and the seal over it. docs/audit.md defines both."""
