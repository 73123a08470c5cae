"""Answers that were made elsewhere: from their files to rows, and from rows into the log."""
