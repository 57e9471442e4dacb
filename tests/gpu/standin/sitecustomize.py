"""Gives the stand-in device to each process that a command starts."""

import sys

# These only start or watch other processes.
if not any(name in " ".join(sys.orig_argv) for name in ("resource_tracker", "_torchrun.py")):
    import standin_gpu

    standin_gpu.install()
