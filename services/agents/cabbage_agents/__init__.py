"""The agent team: a question in, a sourced answer out, and every step an event."""
