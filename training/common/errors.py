"""What training raises when it cannot go on."""


class TrainingError(Exception):
    """The message says what happened and what to do next."""
