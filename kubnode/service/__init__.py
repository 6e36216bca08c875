"""The running node: intake, the worker and its child, delivery, housekeeping and shutdown."""
