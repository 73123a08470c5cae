"""The results as web pages and as a read-only JSON API."""
