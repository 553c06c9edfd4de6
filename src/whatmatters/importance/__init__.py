"""How much each feature matters: one file a method."""
