"""When silent trials started and ended. The audit trail is the record of it."""

from sqlalchemy import Connection, select

from kubnode.store.audit import record
from kubnode.store.tables import Now, audit

STARTED, ENDED = "silent trial started", "silent trial ended"
SETTINGS_FILE = "the settings file"
SETTLING_S = 10  # far longer than a process takes to read what the console wrote to that file

CHANGES = select(audit.c.action, audit.c.at, audit.c.party).where(audit.c.action.in_((STARTED, ENDED)))
_LATEST = CHANGES.add_columns(Now().label("now")).order_by(audit.c.at.desc(), audit.c.id.desc()).limit(1)


def note_setting(connection: Connection, *, silent: bool) -> None:
    """Record a trial that was started or ended by an edit of the settings file."""
    latest = connection.execute(_LATEST).first()
    if silent == (latest is not None and latest.action == STARTED):
        return
    if latest is None or latest.party == SETTINGS_FILE or latest.at < latest.now - SETTLING_S:
        record(connection, STARTED if silent else ENDED, SETTINGS_FILE)
