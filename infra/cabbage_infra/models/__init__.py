"""Clients for the models that answer and judge."""
