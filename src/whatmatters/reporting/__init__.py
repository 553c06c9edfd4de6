"""Findings in plain words, and the HTML page."""
