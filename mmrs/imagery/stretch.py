"""The linear map from 16-bit or floating-point values to 8 bits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mmrs.errors import UserError

# Narrower than the 2-98 of GIS displays: small bright objects are themselves the upper tail.
PERCENTILES = (0.5, 99.5)
_RAREST_OBJECTS = (0.01, 99.99)
# Over sea or sand, a range spans so many standard deviations of the noise, and the ground's own
# level lies between these shares of it.
_LEAST_RANGE, _GROUND_LEVELS = 50, (0.1, 0.6)
_HIGH_FILLS = (9999, 32767, 65535, 99999)
_OTHER_UNITS = 20  # a ratio of magnitudes, such as reflectance has to raw counts

# For each band or for all, the scale and then the offset that make a stored value a physical one.
Encoding = tuple[tuple[float, float], ...]
UNTAGGED = (1.0, 0.0)


@dataclass(frozen=True)
class Stretch:
    """Per band or for all, the values that become 0 and 255. If `stated`, for 8 bits too."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    stated: bool = False
    encoding: Encoding | None = None  # of those values. None takes any file's as they are stored.

    @classmethod
    def of_range(cls, limits: Sequence[float]) -> "Stretch":
        if np.shape(limits) != (2,) or not -math.inf < limits[0] < limits[1] < math.inf:
            raise UserError(f"--range is LOW,HIGH, with LOW the smaller, not {limits}.")
        return cls((float(limits[0]),), (float(limits[1]),), stated=True)

    @classmethod
    def fit(cls, samples: np.ndarray) -> "Stretch":
        """Fit to (N, bands) valid pixels, in which neighbours follow each other."""
        bands = samples.shape[1]
        if not len(samples):
            return cls((0.0,) * bands, (1.0,) * bands)
        if samples.dtype == np.uint16 and not (samples % 257).any():
            # An 8-bit picture saved as 16 bits: give back its original values.
            return cls((0.0,) * bands, (65535.0,) * bands)
        low, high = zip(*map(_fit_band, samples.T.astype(np.float64)), strict=True)
        return cls(low, high)

    def suits(self, samples: np.ndarray) -> bool:
        """Whether these values could be in the units that it was fitted to."""
        own, theirs = np.abs([self.low, self.high]).max(), np.abs(samples.astype(np.float64))
        return (
            not len(samples) or np.median(theirs) / _OTHER_UNITS < own < theirs.max() * _OTHER_UNITS
        )

    def for_encoding(self, encoding: Encoding) -> "Stretch":
        """Return the same physical range, in the stored values of a file with these tags."""
        if self.encoding is None or self.encoding == encoding:
            return self
        if len({len(self.encoding), len(encoding), len(self.low)} - {1}) > 1:
            return self  # which is refused when it is applied
        low, high = recoded(np.array([self.low, self.high]), self.encoding, encoding).tolist()
        return replace(self, low=tuple(low), high=tuple(high), encoding=encoding)

    def clipping(self, samples: np.ndarray) -> tuple[float, int]:
        """Return the share of pixels that become black or white, and the range that all span."""
        if not len(samples):
            return 0.0, 255
        pixels = self(samples[None])[0]
        share = max((pixels == end).all(1).mean() for end in (0, 255))
        return float(share), int(np.ptp(pixels))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Map (H, W, bands) values to uint8. NaN becomes 0."""
        precision = np.result_type(values.dtype, np.float32)
        low, high = np.array(self.low, precision), np.array(self.high, precision)
        if values.shape[2] not in (1, len(low)) and len(low) > 1:
            raise UserError(f"The model's scaling is for {len(low)} bands: give --range.")
        scaled = np.fmin(np.fmax(values, low), high)
        scaled -= low
        scaled *= 255 / (high - low)
        return np.rint(scaled, out=scaled).astype(np.uint8)

    def __str__(self) -> str:
        ranges = ", ".join(f"{a:.6g} to {b:.6g}" for a, b in zip(self.low, self.high, strict=True))
        return f"{ranges} stretched to 0-255"


def recoded(values: np.ndarray, source: Encoding, target: Encoding) -> np.ndarray:
    """Return (N, bands) stored values as a file with other tags would store them.

    A band with no tags is taken to have the other's scale, and no offset.
    """
    if source == target:
        return values
    own, other = np.broadcast_arrays(np.array(source), np.array(target))
    (scale, offset), (new_scale, new_offset) = own.T, other.T
    scale = np.where((own == UNTAGGED).all(1), new_scale, scale)
    new_scale = np.where((other == UNTAGGED).all(1), scale, new_scale)
    return values * (scale / new_scale) + (offset - new_offset) / new_scale


def _fit_band(values: np.ndarray) -> tuple[float, float]:
    """The values that become 0 and 255: two percentiles, or a wider range over bare ground.

    Open sea or desert would stretch to its own noise. It is told by two of three signs: low
    contrast, a range that is mostly noise, and far outliers. Its range then holds those outliers.
    """
    low, high, darkest, brightest, ground = np.percentile(
        values, [*PERCENTILES, *_RAREST_OBJECTS, 50]
    )
    if high <= low:  # a few objects on a constant background
        low, high = values.min(), values.max()
        return float(low), float(high if high > low else low + 1)
    span, noise = high - low, 1.05 * np.median(np.abs(np.diff(values)))
    # Any one of these is met by ordinary scenes: by a warm roof, by speckle, or by a glint.
    signs_of_bare_ground = (
        span < 0.4 * abs(ground),
        span < 12 * noise,
        max(brightest - high, low - darkest) > 2 * span,
    )
    if sum(signs_of_bare_ground) < 2:
        return float(low), float(high)
    below, above = ground - darkest, brightest - ground
    least, most = _GROUND_LEVELS
    span = max(_LEAST_RANGE * noise, below / most, above / (1 - least), below + above)
    low = ground - np.clip(0.4 * span, below, span - above).clip(least * span, most * span)
    return float(low), float(low + span)


def without_fill(samples: np.ndarray) -> np.ndarray:
    """(N, bands) pixels less those of a fill value, such as -9999, that no tag declares."""
    if not len(samples):
        return samples
    lowest, highest = samples.min().item(), samples.max().item()
    fills = [lowest] if lowest <= -999 else []
    if highest in _HIGH_FILLS or highest > 1e30:
        fills.append(highest)
    for fill in fills:
        rest = samples[(samples != fill).any(1)]
        if not len(rest):
            return rest
        low, high = float(rest.min()), float(rest.max())
        if max(low - fill, fill - high) > (high - low) / 10:
            samples = rest
    return samples
