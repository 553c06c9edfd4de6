"""What to know before trusting a ranking."""
