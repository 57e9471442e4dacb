"""Deciding what a run is, before any of it happens."""
