"""The database and the spool."""
