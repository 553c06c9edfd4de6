"""Rows and columns: in memory, in table files and in study files."""
