"""From a table or a study to the rows and columns that a surrogate learns from."""
