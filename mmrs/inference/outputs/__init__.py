"""Detections as layers, tables and pictures."""
