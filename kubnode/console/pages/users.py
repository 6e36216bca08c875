"""The users: adding and removing them, their roles and their passwords."""

from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Response

from kubnode.admin import users
from kubnode.admin.jobs import ActionError
from kubnode.admin.users import UserRole
from kubnode.console.user import LoggedIn, User

router = APIRouter(prefix="/users")


@router.get("")
def show(user: LoggedIn) -> Response:
    return _page(user)


@router.post("")
def add(
    user: LoggedIn,
    name: Annotated[str, Form()] = "",
    role: Annotated[UserRole, Form()] = UserRole.READER,
    no_password: Annotated[bool, Form()] = False,
) -> Response:
    try:
        password = users.add_user(user.store, name, role, user.actor, with_password=not no_password)
    except ActionError as error:
        return _page(user, 400, name, role, no_password, str(error))
    name = name.strip().lower()
    if password is None:
        return user.redirect("/users", f"The user {name} is added.")
    return user.show("password.html", name=name, password=password)


@router.post("/{name}/role")
def set_role(user: LoggedIn, name: str, role: Annotated[UserRole, Form()]) -> Response:
    response = user.act("/users", lambda: users.set_role(user.store, name, role, user.actor))
    if (own := users.find_user(user.store, user.name)) and own.role != UserRole.ADMIN:
        response.headers["location"] = "/jobs"
    return response


@router.get("/{name}/password")
def ask_to_reset(user: LoggedIn, name: str) -> Response:
    effects = ["The old password stops working, and the user is logged out."]
    question = f"Make a new password for {_known(user, name)}?"
    return user.confirm(question, effects, "Make a new password", back="/users")


@router.post("/{name}/password")
def reset_password(user: LoggedIn, name: str) -> Response:
    try:
        password = users.reset_password(user.store, name, user.actor)
    except ActionError as error:
        return user.redirect("/users", str(error), good=False)
    # The user's own session may just have ended, and the page must stay until it has been read.
    return user.show("password.html", name=name, password=password, session=None)


@router.get("/{name}/remove")
def ask_to_remove(user: LoggedIn, name: str) -> Response:
    effects = ["The user is logged out at once. Their reviews and their entries in the audit trail stay."]
    return user.confirm(f"Remove {_known(user, name)}?", effects, "Remove the user", back="/users")


@router.post("/{name}/remove")
def remove(user: LoggedIn, name: str) -> Response:
    return user.act("/users", lambda: users.remove_user(user.store, name, user.actor))


def _known(user: User, name: str) -> str:
    if (account := users.find_user(user.store, name)) is None:
        raise HTTPException(404, "There is no such user.")
    return account.name


def _page(
    user: User,
    status: int = 200,
    name: str = "",
    role: UserRole = UserRole.READER,
    no_password: bool = False,
    error: str | None = None,
) -> Response:
    form = {"name": name, "role": role, "no_password": no_password}
    return user.show("users.html", status, accounts=users.list_users(user.store), form=form, error=error)
