"""OpenVINO and NNCF report their use to a server, from the moment that they are imported."""

import sys


def withhold() -> None:
    """Make their telemetry package look absent, in which case both send nothing."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
