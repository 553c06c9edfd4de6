"""How to call a model: from the user's object to a `Predictor`."""
