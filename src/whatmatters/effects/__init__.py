"""How each feature moves the prediction: one file a method."""
