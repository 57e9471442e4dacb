#!/usr/bin/env python3
"""`mmrs test`."""

from _launch import launch

launch("test")
