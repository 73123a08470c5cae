"""The sources that the Retriever can search, and the limits that hold for all of them."""
