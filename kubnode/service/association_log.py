"""Collects association events in memory and writes them in batches, so no caller waits for the database."""

from __future__ import annotations

import threading
from collections import Counter
from dataclasses import dataclass, field

from kubnode.dicom.net.ingest import AssociationEnd, AssociationInfo, Caller, Rejection
from kubnode.queue.studies import StudyTimeouts, end_association, note_refusal
from kubnode.store import audit, contacts
from kubnode.store.database import Store


class AssociationLog:
    def __init__(self, store: Store) -> None:
        self._store, self._events = store, AssociationEvents()
        self._events_lock, self._write_lock = threading.Lock(), threading.Lock()

    def opened(self, caller: Caller) -> None:
        if caller.peer is not None:
            with self._events_lock:
                self._events.opened.add(caller.peer)

    def ended(self, association: AssociationInfo, end: AssociationEnd, *, carried_ct: bool) -> None:
        with self._events_lock:
            if carried_ct:
                self._events.ended[association.id] = end is AssociationEnd.RELEASED
            if end is AssociationEnd.REFUSED:
                self._events.refused.add(association.caller.peer)

    def dropped(self, caller: Caller, description: str) -> None:
        with self._events_lock:
            self._events.dropped[caller, description] += 1

    def rejected(self, rejection: Rejection) -> None:
        with self._events_lock:
            if rejection in self._events.rejected or len(self._events.rejected) < contacts.MAX_REJECTIONS:
                self._events.rejected[rejection] += 1

    def write(self, timeouts: StudyTimeouts) -> None:
        """If the database fails, the events are kept for the next time."""
        with self._write_lock:
            with self._events_lock:
                events, self._events = self._events, AssociationEvents()
            if events == AssociationEvents():
                return
            try:
                self._write(events, timeouts)
            except BaseException:
                with self._events_lock:
                    events.add(self._events)
                    self._events = events
                raise

    def _write(self, events: AssociationEvents, timeouts: StudyTimeouts) -> None:
        with self._store.engine.begin() as connection:
            for association_id, clean in events.ended.items():
                end_association(connection, association_id, timeouts, clean=clean)
            for refused in events.refused:
                note_refusal(connection, refused, timeouts)
            for peer in sorted(events.opened):
                contacts.record_heard(connection, peer)
            for (caller, description), count in events.dropped.items():
                party = audit.party(caller.ae_title, caller.address)
                audit.record(
                    connection, "dropped", party, peer=caller.peer, detail=f"{count} x {description}"
                )
            for rejection, count in events.rejected.items():
                contacts.record_rejection(connection, **vars(rejection), count=count)


@dataclass
class AssociationEvents:
    opened: set[str] = field(default_factory=set)
    ended: dict[str, bool] = field(default_factory=dict)  # for each association, whether it ended cleanly
    refused: set[str | None] = field(default_factory=set)
    dropped: Counter[tuple[Caller, str]] = field(default_factory=Counter)
    rejected: Counter[Rejection] = field(default_factory=Counter)

    def add(self, later: AssociationEvents) -> None:
        self.opened |= later.opened
        self.ended |= later.ended
        self.refused |= later.refused
        self.dropped += later.dropped
        self.rejected = Counter(dict((self.rejected + later.rejected).most_common(contacts.MAX_REJECTIONS)))
