"""The page of the site's figures."""

from fastapi import APIRouter, HTTPException, Response

from kubnode.admin.reviews.figures import PRECISIONS, count_not_analysed, figures_by_model
from kubnode.admin.reviews.queues import queue_counts
from kubnode.console.user import LoggedIn, for_readers
from kubnode.store.tables import ReviewQueue

router = APIRouter(prefix="/figures")


@router.get("")
@for_readers
def show(user: LoggedIn, model: str | None = None) -> Response:
    models = figures_by_model(user.store)
    chosen = next((each for each in models if model in (None, each.in_url)), None)
    if model and not chosen:
        raise HTTPException(404, "The random sample has no reviewed case of this model.")
    counts = queue_counts(user.store, user.config)
    return user.show(
        "figures.html",
        section="reviews",
        models=models,
        chosen=chosen,
        precisions=PRECISIONS,
        not_analysed=count_not_analysed(user.store, chosen.modality) if chosen else 0,
        sample=counts[ReviewQueue.SAMPLE],
        instructive=counts[ReviewQueue.INSTRUCTIVE],
    )
