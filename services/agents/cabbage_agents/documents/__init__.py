"""The user's own documents: reading them, indexing them and searching them."""

from cabbage_agents.documents.library import DESCRIPTION, Library, current_index

__all__ = ["DESCRIPTION", "Library", "current_index"]
