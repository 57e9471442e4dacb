"""Assignment of objects to predictions, for a whole batch at once and in bounded memory."""

from .points import BoundedATSSAssigner, BoundedTaskAlignedAssigner
