"""Predicting on many files: a search that survives stops, then its totals."""
