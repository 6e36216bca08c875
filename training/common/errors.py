"""The error that stops a training command."""


class TrainingError(Exception):
    """The message says what happened and what to do next."""
