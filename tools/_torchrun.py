"""torchrun, less the traceback of its own that it prints after a rank has explained its exit."""

import sys

from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.run import main

try:
    main()
except ChildFailedError:
    sys.exit(1)
except SignalException as stop:
    sys.exit(128 + stop.sigval)
