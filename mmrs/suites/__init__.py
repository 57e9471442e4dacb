"""Suites of configs, run and written up as tables beside the published figures."""
