"""Losses, intervals and verdicts."""
