"""Rows, columns and studies in memory."""
