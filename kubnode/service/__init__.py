"""The running node: ingest, the worker and its inference process, delivery and housekeeping."""
