"""Reading the user's files and databases, and changing nothing in them."""
