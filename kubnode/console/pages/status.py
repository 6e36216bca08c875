"""The first page: whether anything needs attention, and then the queue, latency, peers, disk and models."""

from fastapi import APIRouter, Response

from kubnode.admin.concerns import read_status
from kubnode.console.user import LoggedIn

router = APIRouter()


@router.get("/")
def status(user: LoggedIn) -> Response:
    return user.show("status.html", **vars(read_status(user.store, user.config)))
