"""Imagery as it is delivered: which files are scenes, and which make up one product."""
