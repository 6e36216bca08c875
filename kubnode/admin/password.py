"""The console's password and sessions. The database holds only their hashes, for every console to share."""

import hashlib
import hmac
from secrets import choice, token_bytes, token_urlsafe

from sqlalchemy import Connection, delete, insert, select

from kubnode.store import audit
from kubnode.store.database import Store, upsert
from kubnode.store.tables import Now, secrets

PASSWORD = "console password"
SESSION = "console session "  # then the hash of its token; the value is when it ends
SESSION_S = 8 * 3600
ALPHABET = "abcdefghjkmnpqrstuvwxyz23456789"  # no look-alike characters


def has_password(store: Store) -> bool:
    with store.reading() as connection:
        return _value(connection, PASSWORD) is not None


def first_password(store: Store) -> str | None:
    """Makes one if there is none yet. Only its hash is kept, so it cannot be shown again."""
    if has_password(store):
        return None
    password = _new_password()
    row = {"name": PASSWORD, "value": _hashed(password, token_bytes(16))}
    with store.engine.begin() as connection:
        made = upsert(connection, secrets).values(row).on_conflict_do_nothing().returning(secrets.c.name)
        return password if connection.scalar(made) else None


def reset_password(store: Store, actor: str) -> str:
    """Makes a new password, and ends every session."""
    password = _new_password()
    row = {"name": PASSWORD, "value": _hashed(password, token_bytes(16))}
    with store.engine.begin() as connection:
        connection.execute(
            delete(secrets).where(secrets.c.name.startswith(SESSION) | (secrets.c.name == PASSWORD))
        )
        connection.execute(insert(secrets), row)
        audit.record(connection, "password reset", actor)
    return password


def is_password(store: Store, attempt: str) -> bool:
    with store.reading() as connection:
        stored = _value(connection, PASSWORD)
    if stored is None:
        return False
    return hmac.compare_digest(stored, _hashed(attempt, salt=bytes.fromhex(stored.split("$")[1])))


def open_session(store: Store, actor: str) -> str:
    """Returns its token."""
    token = token_urlsafe(32)
    with store.engine.begin() as connection:
        now = connection.execute(select(Now())).scalar_one()
        sessions = connection.execute(select(secrets).where(secrets.c.name.startswith(SESSION)))
        ended = [name for name, until in sessions if float(until) <= now]
        connection.execute(delete(secrets).where(secrets.c.name.in_(ended)))
        connection.execute(insert(secrets), {"name": _session(token), "value": str(now + SESSION_S)})
        audit.record(connection, "logged in", actor)
    return token


def is_open(store: Store, token: str) -> bool:
    with store.reading() as connection:
        until = _value(connection, _session(token))
        return until is not None and float(until) > connection.execute(select(Now())).scalar_one()


def close_session(store: Store, token: str) -> None:
    with store.engine.begin() as connection:
        connection.execute(delete(secrets).where(secrets.c.name == _session(token)))


def _new_password() -> str:
    return "-".join("".join(choice(ALPHABET) for _ in range(5)) for _ in range(4))  # 99 bits


def _hashed(password: str, salt: bytes) -> str:
    return f"scrypt${salt.hex()}${hashlib.scrypt(password.encode(), salt=salt, n=2**14, r=8, p=1).hex()}"


def _session(token: str) -> str:
    return SESSION + audit.digest(token)


def _value(connection: Connection, name: str) -> str | None:
    value: str | None = connection.scalar(select(secrets.c.value).where(secrets.c.name == name))
    return value
