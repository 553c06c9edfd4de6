"""SHAP values of sums of trees."""
