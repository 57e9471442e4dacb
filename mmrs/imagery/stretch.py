"""The linear map from 16-bit or floating-point values to 8 bits."""

from dataclasses import dataclass

import numpy as np

# Narrower than the 2-98 of GIS displays: small bright objects are themselves the upper tail.
PERCENTILES = (0.5, 99.5)


@dataclass(frozen=True)
class Stretch:
    """Per band, the values that become 0 and 255."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def fit(cls, samples: np.ndarray) -> "Stretch":
        """Fit to (N, bands) valid pixels."""
        bands = samples.shape[1]
        if not len(samples):
            return cls((0.0,) * bands, (1.0,) * bands)
        if samples.dtype == np.uint16 and not (samples % 257).any():
            # An 8-bit picture saved as 16 bits: give back its original values.
            return cls((0.0,) * bands, (65535.0,) * bands)
        low, high = np.percentile(samples.astype(np.float64), PERCENTILES, axis=0)
        flat = high <= low  # a few objects on a constant background
        low = np.where(flat, samples.min(axis=0), low)
        high = np.where(flat, samples.max(axis=0), high)
        return cls(tuple(low.tolist()), tuple(np.where(high > low, high, low + 1).tolist()))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Map (H, W, bands) values to uint8. NaN becomes 0."""
        precision = np.result_type(values.dtype, np.float32)
        low, high = np.array(self.low, precision), np.array(self.high, precision)
        scaled = np.fmin(np.fmax(values, low), high)
        scaled -= low
        scaled *= 255 / (high - low)
        return np.rint(scaled, out=scaled).astype(np.uint8)

    def __str__(self) -> str:
        ranges = ", ".join(f"{a:.6g} to {b:.6g}" for a, b in zip(self.low, self.high, strict=True))
        return f"{ranges} stretched to 0-255"
