"""Checking labels against their images, and what `mmrs data check` reports."""
