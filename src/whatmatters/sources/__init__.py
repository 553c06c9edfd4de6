"""From a model, an estimator, a table or a study to a `Source`."""
