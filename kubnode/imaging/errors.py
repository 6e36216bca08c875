"""The two ways in which an image stops short of the model. Neither message holds a patient detail."""


class Unreadable(Exception):
    """The file is damaged, or encoded in a way that cannot be read. Its job fails."""


class NotJudged(Exception):
    """The image is sound, but not one that the model can judge. Its job is skipped."""
