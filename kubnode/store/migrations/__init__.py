"""Alembic's scripts. A released migration is never edited: a change to the tables is a new one."""
