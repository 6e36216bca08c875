"""The console's users, with their roles, passwords and sessions. Only hashes of the last two are stored."""

from __future__ import annotations

import hashlib
import hmac
import re
from dataclasses import dataclass, field
from enum import StrEnum
from secrets import choice, token_bytes, token_hex, token_urlsafe

from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from kubnode.admin.jobs import ActionError
from kubnode.store import audit
from kubnode.store.database import Store, upsert
from kubnode.store.tables import Now, sessions, users

FIRST_USER = "admin"
SESSION_S = 8 * 3600
ALPHABET = "abcdefghjkmnpqrstuvwxyz23456789"  # no look-alike characters

_NAME = re.compile(r"[a-z0-9][a-z0-9._@'\\-]{0,127}")  # also an e-mail address, or DOMAIN\name


class UserRole(StrEnum):
    ADMIN = "admin"
    READER = "reader"


@dataclass(frozen=True)
class Account:
    name: str
    role: str
    created_at: float
    password_hash: str | None = field(repr=False)
    csrf_key: str = field(repr=False)


def list_users(store: Store) -> list[Account]:
    return _accounts(store)


def find_user(store: Store, name: str) -> Account | None:
    """Names are the same in any case."""
    name = name.strip().lower()
    return next(iter(_accounts(store, users.c.name == name)), None) if _NAME.fullmatch(name) else None


def has_admin(store: Store) -> bool:
    return bool(_accounts(store, users.c.role == UserRole.ADMIN))


def add_user(
    store: Store, name: str, role: UserRole, actor: str, *, with_password: bool = True
) -> str | None:
    """Returns the password, which cannot be shown again."""
    name, password = _checked(name), _new_password() if with_password else None
    with store.engine.begin() as connection:
        if not _insert(connection, name, role, password):
            raise ActionError(f"There is already a user {name}.")
        audit.record(connection, "user added", actor, detail=f"{name}, {role}")
    return password


def remove_user(store: Store, name: str, actor: str) -> str:
    with store.engine.begin() as connection:
        name = _lock(connection, name, keep_an_admin=True)
        connection.execute(delete(sessions).where(sessions.c.user_name == name))
        connection.execute(delete(users).where(users.c.name == name))
        audit.record(connection, "user removed", actor, detail=name)
    return f"The user {name} is removed, and logged out."


def set_role(store: Store, name: str, role: UserRole, actor: str) -> str:
    """It holds from the user's next request."""
    with store.engine.begin() as connection:
        name = _lock(connection, name, keep_an_admin=role != UserRole.ADMIN)
        other_role = update(users).where(users.c.name == name, users.c.role != role)
        if connection.execute(other_role.values(role=role)).rowcount:
            audit.record(connection, "role changed", actor, detail=f"{name}, {role}")
    return f"The user {name} now has the role {role}."


def reset_password(store: Store, name: str, actor: str) -> str:
    """Makes a new password, and ends the user's sessions."""
    with store.engine.begin() as connection:
        return _set_password(connection, _lock(connection, name), actor)


def first_password(store: Store) -> str | None:
    """Makes the user `admin`, if there is no admin yet."""
    if has_admin(store):
        return None
    password = _new_password()
    with store.engine.begin() as connection:
        return password if _insert(connection, FIRST_USER, UserRole.ADMIN, password) else None


def restore_admin(store: Store, actor: str) -> str:
    """Gives the user `admin` that role and a new password, even if it was removed. Ends every session."""
    with store.engine.begin() as connection:
        _insert(connection, FIRST_USER, UserRole.ADMIN, None)
        connection.execute(update(users).where(users.c.name == FIRST_USER).values(role=UserRole.ADMIN))
        connection.execute(delete(sessions))
        return _set_password(connection, FIRST_USER, actor)


def is_password(account: Account | None, attempt: str) -> bool:
    """It takes as long for an unknown user, so that its time does not show which names exist."""
    stored = (account and account.password_hash) or "scrypt$00$"
    return hmac.compare_digest(stored, _hashed(attempt, salt=bytes.fromhex(stored.split("$")[1])))


def open_session(store: Store, account: Account, actor: str) -> str | None:
    """Returns its token. None if the user has just been removed, or given another password."""
    token = token_urlsafe(32)
    unchanged = (users.c.name == account.name, users.c.password_hash == account.password_hash)
    with store.engine.begin() as connection:
        if connection.scalar(select(users.c.name).where(*unchanged).with_for_update()) is None:
            return None
        connection.execute(delete(sessions).where(sessions.c.ends_at <= Now()))
        session = {"digest": audit.digest(token), "user_name": account.name, "ends_at": Now() + SESSION_S}
        connection.execute(insert(sessions).values(session))
        audit.record(connection, "logged in", actor)
    return token


def user_of_session(store: Store, token: str) -> Account | None:
    current = (sessions.c.digest == audit.digest(token), sessions.c.ends_at > Now())
    return next(iter(_accounts(store, users.c.name.in_(select(sessions.c.user_name).where(*current)))), None)


def close_session(store: Store, token: str) -> None:
    with store.engine.begin() as connection:
        connection.execute(delete(sessions).where(sessions.c.digest == audit.digest(token)))


def _accounts(store: Store, *where: ColumnElement[bool]) -> list[Account]:
    with store.reading() as connection:
        rows = connection.execute(select(users).where(*where).order_by(users.c.name))
        return [Account(**row) for row in rows.mappings()]


def _checked(name: str) -> str:
    if not _NAME.fullmatch(name := name.strip().lower()):
        raise ActionError(
            "A user name starts with a letter or a digit, and has up to 128 ASCII letters, digits "
            "and the signs . _ - @ ' \\"
        )
    return name


def _lock(connection: Connection, name: str, *, keep_an_admin: bool = False) -> str:
    """Locks every user, so that two admins cannot remove each other at once. Returns the stored name."""
    everyone = select(users.c.name, users.c.role).order_by(users.c.name).with_for_update()
    roles = dict(connection.execute(everyone).all())
    if (name := _checked(name)) not in roles:
        raise ActionError(f"There is no user {name}.")
    if keep_an_admin and [each for each in roles if roles[each] == UserRole.ADMIN] == [name]:
        raise ActionError(f"The user {name} is the last admin. Add another admin first.")
    return name


def _insert(connection: Connection, name: str, role: UserRole, password: str | None) -> bool:
    row = upsert(connection, users).values(name=name, role=role, **_secrets(password))
    return connection.scalar(row.on_conflict_do_nothing().returning(users.c.name)) is not None


def _set_password(connection: Connection, name: str, actor: str) -> str:
    password = _new_password()
    connection.execute(update(users).where(users.c.name == name).values(_secrets(password)))
    connection.execute(delete(sessions).where(sessions.c.user_name == name))
    audit.record(connection, "password reset", actor, detail=name)
    return password


def _secrets(password: str | None) -> dict[str, str | None]:
    return {"password_hash": password and _hashed(password, token_bytes(16)), "csrf_key": token_hex(16)}


def _new_password() -> str:
    return "-".join("".join(choice(ALPHABET) for _ in range(5)) for _ in range(4))  # 99 bits


def _hashed(password: str, salt: bytes) -> str:
    return f"scrypt${salt.hex()}${hashlib.scrypt(password.encode(), salt=salt, n=2**14, r=8, p=1).hex()}"
