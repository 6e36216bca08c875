"""Users, their roles and their sessions, on each kind of database."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from kubnode.admin import users
from kubnode.admin.audit import trail
from kubnode.admin.jobs import ActionError
from kubnode.admin.users import UserRole
from kubnode.store.database import open_store
from kubnode.store.tables import jobs, secrets
from tests.integration.test_migrations import released
from tests.support.jobs import rows


def session_of(store, name):
    return users.open_session(store, users.find_user(store, name), name)


def test_password_opens_only_its_own_account(store):
    own, other = (users.add_user(store, name, UserRole.READER, "tests") for name in ("Ana", r"site\ben"))
    ana = users.find_user(store, " ANA")
    assert users.is_password(ana, own)
    assert not users.is_password(ana, other) and not users.is_password(None, own)


@pytest.mark.parametrize("name", ["", "a b", "a/b", "..", "=1+1", "a\0", "a" * 129])
def test_unusable_name_is_refused(store, name):
    with pytest.raises(ActionError, match="A user name starts with"):
        users.add_user(store, name, UserRole.READER, "tests", with_password=False)
    assert users.find_user(store, name) is None


def test_last_admin_stays_even_if_two_are_removed_at_once(store):
    def remove(name):
        with suppress(ActionError):
            users.remove_user(store, name, "tests")

    for name in "ab":
        users.add_user(store, name, UserRole.ADMIN, "tests", with_password=False)
    with ThreadPoolExecutor() as threads:
        list(threads.map(remove, "ab"))
    (last,) = users.list_users(store)
    with pytest.raises(ActionError, match="last admin"):
        users.set_role(store, last.name, UserRole.READER, "tests")
    assert users.first_password(store) is None


def test_new_password_ends_that_users_sessions_and_a_login_under_way(store):
    users.first_password(store)
    users.add_user(store, "ana", UserRole.READER, "tests")
    before, tokens = users.find_user(store, "ana"), [session_of(store, name) for name in ("admin", "ana")]
    users.reset_password(store, "ana", "tests")
    assert [bool(users.user_of_session(store, token)) for token in tokens] == [True, False]
    assert users.open_session(store, before, "ana") is None
    assert [(each.action, each.detail) for each in trail(store) if each.party == "tests"] == [
        ("user added", "ana, reader"),
        ("password reset", "ana"),
    ]


def test_admin_is_restored_after_removal_and_everyone_is_logged_out(store):
    users.first_password(store)
    users.add_user(store, "ana", UserRole.ADMIN, "tests")
    users.remove_user(store, "admin", "tests")
    token = session_of(store, "ana")
    password = users.restore_admin(store, "tests")
    admin = users.find_user(store, "admin")
    assert admin.role == "admin" and users.is_password(admin, password)
    assert users.user_of_session(store, token) is None


def test_database_of_0_2_0_keeps_its_password_audit_trail_and_reviews(settings, monkeypatch):
    salt = bytes(range(16))
    key = hashlib.scrypt(b"old-password", salt=salt, n=2**14, r=8, p=1)
    statements = f"""
        INSERT INTO secrets VALUES ('console password', 'scrypt${salt.hex()}${key.hex()}'),
                                   ('console session 0123', '9999999999');
        INSERT INTO audit (at, action, party) VALUES (1, 'logged in', 'console from 192.0.2.1');
        INSERT INTO jobs (state, due_at, created_at, failures, priority, routes, review, review_note)
        VALUES ('done', 1, 1, 0, 0, '{{}}', 'agree', 'Seen.')"""
    with released(settings, monkeypatch, "2", statements):
        pass
    with open_store(settings) as store:
        (admin,) = users.list_users(store)
        assert (admin.name, admin.role) == ("admin", "admin") and users.is_password(admin, "old-password")
        assert users.first_password(store) is None
        assert [row["name"] for row in rows(store, secrets)] == ["pseudonym key"]
        assert [each.party for each in trail(store)] == ["console from 192.0.2.1"]
        assert [(job["review"], job["review_note"]) for job in rows(store, jobs)] == [("agree", "Seen.")]
