"""What a user's model predicts, and its trees in one format."""
