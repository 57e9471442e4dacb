"""The largest inputs that are read. Anything past one is refused before it is loaded."""

FILES = 5_000_000
PIXELS_PER_IMAGE = 100_000 * 100_000
# A larger image is compared with others by its footprint and its bytes, and not by its content.
PIXELS_COMPARED = 2**26
OBJECTS_PER_IMAGE = 1_000_000
CLASSES = 10_000
# Attributes of vector labels that are looked at.
FIELDS = 256

# Bytes in a file that labels one image, in one that labels or lists many, and in one of settings.
IMAGE_LABEL_BYTES = 64 * 2**20
DATASET_LABEL_BYTES = 2 * 2**30
SETTINGS_BYTES = 2**20
RESULTS_BYTES = 8 * 2**30

# A zip file's entries, its bytes once unpacked, and how many times its own size those may be.
ARCHIVE_ENTRIES, ARCHIVE_BYTES, ARCHIVE_RATIO = 1_000_000, 200 * 2**30, 200
