"""Models that stand in for a table or a study."""
