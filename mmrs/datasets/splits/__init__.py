"""Dividing images between training and validation."""
