"""What is asked for SHAP values, and their exact computation on sums of trees."""
