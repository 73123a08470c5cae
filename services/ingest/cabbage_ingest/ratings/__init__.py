"""Reading the rating sheets that people filled in, and recording them."""
