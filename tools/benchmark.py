#!/usr/bin/env python3
"""`mmrs benchmark`."""

# Each run's process imports this file again.
if __name__ == "__main__":
    from _launch import launch

    launch("benchmark")
