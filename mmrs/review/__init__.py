"""Checking a layer's count on random plots: the estimate, the page and the report."""
