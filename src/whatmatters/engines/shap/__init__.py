"""SHAP values from an engine: exact on sums of trees, and by coalitions elsewhere."""
