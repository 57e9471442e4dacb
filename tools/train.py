#!/usr/bin/env python3
"""`mmrs train`."""

from _launch import launch

launch("train")
