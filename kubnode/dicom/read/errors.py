"""Why an image does not reach the model, and the limits on what is read.

No message holds a patient detail.
"""

MAX_PIXELS = 100_000_000  # of one frame; a 43 cm plate read at 0.05 mm has 74 million
MAX_SLICES = 4000  # of one CT stack; chest, abdomen and pelvis at 0.3 mm have 2,500
MAX_VOXELS = 2**30  # of one CT stack: 4,000 slices of 512 x 512, or 1,024 of 1024 x 1024
MAX_FILE_BYTES = 2 * MAX_VOXELS + 2**27  # such a stack in one file
MAX_INFLATED_BYTES = 512 * 2**20  # of a deflated file

MAX_NESTING = 32  # sequences within sequences; a detailed report has about 10
MAX_ITEMS = 250_000  # of all sequences together; an enhanced CT has about 30 for each frame
MAX_ELEMENTS = 1_000_000
MAX_TEXT_BYTES = 2**20  # of one name, code or list of numbers


class Unreadable(Exception):
    """The file is damaged, or encoded in a way that cannot be read. Its job fails."""


class OutOfScope(Exception):
    """The image is sound, but not one that the model can judge. Its job is skipped."""
