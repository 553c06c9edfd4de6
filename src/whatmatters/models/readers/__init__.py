"""What is inside a model: one reader for each library."""
