"""SHAP: the call, getting the values, and summing up their sizes."""

from whatmatters.importance.shap.method import shap, some_shap

__all__ = ["shap", "some_shap"]
