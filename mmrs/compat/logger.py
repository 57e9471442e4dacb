"""mmengine's logger looks a rank's GPU up to name a file, and fails where the rank has none."""

import os
from typing import Any


def name_by_local_rank(module: Any) -> None:
    module._get_device_id = lambda: int(os.environ.get("LOCAL_RANK", 0))
