"""What the receiver notes of its associations. It is written in batches, so no caller waits for it."""

from __future__ import annotations

import threading
from collections import Counter
from dataclasses import dataclass, field

from kubnode.dicom.net.ingest import AssociationEnd, AssociationInfo, Caller, Rejection
from kubnode.queue.studies import StudyTimeouts, end_association, note_refusal
from kubnode.store import audit, contacts
from kubnode.store.database import Store


@dataclass
class Notes:
    heard: set[str] = field(default_factory=set)
    ended: dict[str, bool] = field(default_factory=dict)  # for each association, whether it ended cleanly
    refused: set[str | None] = field(default_factory=set)
    dropped: Counter[tuple[Caller, str]] = field(default_factory=Counter)
    rejected: Counter[Rejection] = field(default_factory=Counter)

    def add(self, later: Notes) -> None:
        self.heard |= later.heard
        self.ended |= later.ended
        self.refused |= later.refused
        self.dropped += later.dropped
        self.rejected = Counter(dict((self.rejected + later.rejected).most_common(contacts.MAX_REJECTIONS)))


class AssociationLog:
    def __init__(self, store: Store) -> None:
        self._store, self._notes = store, Notes()
        self._noting, self._writing = threading.Lock(), threading.Lock()

    def heard(self, caller: Caller) -> None:
        if caller.peer is not None:
            with self._noting:
                self._notes.heard.add(caller.peer)

    def ended(self, visit: AssociationInfo, ending: AssociationEnd, *, carried_ct: bool) -> None:
        with self._noting:
            if carried_ct:
                self._notes.ended[visit.id] = ending is AssociationEnd.RELEASED
            if ending is AssociationEnd.REFUSED:
                self._notes.refused.add(visit.caller.peer)

    def dropped(self, caller: Caller, what: str) -> None:
        with self._noting:
            self._notes.dropped[caller, what] += 1

    def rejected(self, rejection: Rejection) -> None:
        with self._noting:
            if rejection in self._notes.rejected or len(self._notes.rejected) < contacts.MAX_REJECTIONS:
                self._notes.rejected[rejection] += 1

    def write(self, patience: StudyTimeouts) -> None:
        """If the database fails, the notes are kept for the next time."""
        with self._writing:
            with self._noting:
                notes, self._notes = self._notes, Notes()
            if notes == Notes():
                return
            try:
                self._write(notes, patience)
            except BaseException:
                with self._noting:
                    notes.add(self._notes)
                    self._notes = notes
                raise

    def _write(self, notes: Notes, patience: StudyTimeouts) -> None:
        with self._store.engine.begin() as connection:
            for association, clean in notes.ended.items():
                end_association(connection, association, patience, clean=clean)
            for refused in notes.refused:
                note_refusal(connection, refused, patience)
            for peer in sorted(notes.heard):
                contacts.note_heard(connection, peer)
            for (caller, what), count in notes.dropped.items():
                party = audit.party(caller.ae_title, caller.address)
                audit.record(connection, "dropped", party, peer=caller.peer, detail=f"{count} x {what}")
            for rejection, count in notes.rejected.items():
                contacts.note_rejection(connection, **vars(rejection), count=count)
