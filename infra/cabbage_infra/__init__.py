"""The bus, blob stores, model clients and local servers."""
