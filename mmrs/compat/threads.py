"""OpenMP's idle threads spin for milliseconds, which on a busy machine starves those with work."""

import os

# Long enough to bridge most gaps between two operations, so an idle machine loses little. Where two
# threads share a core, every operation waits out the whole spin: ten times this triples a step.
_GNU_SPINS = 1_000


def spin_briefly() -> None:
    """Call before torch is imported. The user's own choice stands."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(_GNU_SPINS))
        os.environ.setdefault("KMP_BLOCKTIME", "1")  # Intel's and LLVM's, in ms; 200 by default
