"""The list of rejected callers."""

from fastapi import APIRouter, Response

from kubnode.admin.callers import clear_rejected, list_rejected
from kubnode.console.user import LoggedIn

router = APIRouter(prefix="/callers")


@router.get("")
def callers(user: LoggedIn) -> Response:
    return user.show("callers.html", callers=list_rejected(user.store, user.config))


@router.post("/clear")
def clear(user: LoggedIn) -> Response:
    return user.redirect("/callers", clear_rejected(user.store, user.actor))
