"""The node over HTTP: pages behind a login, a JSON API behind a token, and health and metrics for anyone."""
