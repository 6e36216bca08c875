"""An archive that answers queries and retrievals as badly as a test asks it to."""

from datetime import date, timedelta

from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, generate_uid
from pynetdicom import AE, StoragePresentationContexts, build_context, evt, sop_class

from kubnode.dicom.net.sockets import tune
from tests.support.node import film, peer
from tests.support.programs import free_port

LEVELS = {"STUDY": "StudyInstanceUID", "SERIES": "SeriesInstanceUID", "IMAGE": "SOPInstanceUID"}


def old_study(number, script="stone", **attributes):
    """A film of its own patient, on that day of 2020."""
    own = {
        "StudyDate": f"{date(2020, 1, 1) + timedelta(number - 1):%Y%m%d}",
        "AccessionNumber": f"ACC{number}",
        "PatientID": f"PID{number}",
        "StudyInstanceUID": generate_uid(),
    }
    return film(script, **own | attributes)


class QueryArchive:
    """`cap` cuts answers short with the status `capped_as`, and the keys in `ignores` match anything.

    A C-MOVE goes to `node_port`, naming `originator`. `before_each(dataset)` may return a failure's status.
    """

    def __init__(self, datasets, *, cap=None, capped_as=0, ignores=(), originator="KUBNODE"):
        self.datasets, self.cap, self.capped_as, self.ignores = list(datasets), cap, capped_as, ignores
        self.originator, self.node_port, self.before_each = originator, None, lambda dataset: None
        self.refuses_from = None  # a query with this many matches gets none, and "out of resources"
        self.sent, self.stored, self.queries = [], [], 0
        self.port = free_port()
        self.peer = peer("PACS", self.port)

    def __enter__(self):
        self.entity = AE("PACS")
        for context in StoragePresentationContexts:
            self.entity.add_supported_context(context.abstract_syntax, scu_role=True, scp_role=True)
        for name in ("Find", "Move", "Get"):
            self.entity.add_supported_context(
                getattr(sop_class, f"StudyRootQueryRetrieveInformationModel{name}")
            )
        handlers = [
            (evt.EVT_CONN_OPEN, tune),
            (evt.EVT_C_FIND, self._find),
            (evt.EVT_C_MOVE, self._move),
            (evt.EVT_C_GET, self._get),
            (evt.EVT_C_STORE, lambda event: self.stored.append(event.dataset) or 0),
        ]
        self.entity.start_server(("127.0.0.1", self.port), block=False, evt_handlers=handlers)
        return self

    def __exit__(self, *exception):
        self.entity.shutdown()

    def _matching(self, query):
        keys = [
            each for each in query if each.value and each.keyword not in ("QueryRetrieveLevel", *self.ignores)
        ]
        return [dataset for dataset in self.datasets if all(_matches(dataset, key) for key in keys)]

    def _find(self, event):
        self.queries += 1
        query, groups = event.identifier, {}
        for dataset in self._matching(query):
            groups.setdefault(dataset[LEVELS[query.QueryRetrieveLevel]].value, []).append(dataset)
        if self.refuses_from is not None and len(groups) >= self.refuses_from:
            yield 0xA700, None
            return
        for group in list(groups.values())[: self.cap]:
            answer = Dataset({key.tag: group[0][key.tag] for key in query if key.tag in group[0]})
            answer.NumberOfSeriesRelatedInstances = len(group)
            yield 0xFF00, answer
        if self.cap and len(groups) > self.cap and self.capped_as:
            yield self.capped_as, None

    def _move(self, event):
        if self.node_port is None:
            yield None, None
            return
        found = self._matching(event.identifier)

        def opened(opening):
            tune(opening)
            store, names = opening.assoc.send_c_store, {}
            if self.originator:
                names = {"originator_aet": self.originator, "originator_id": event.message_id}
            opening.assoc.send_c_store = lambda dataset, **_: store(dataset, **names)

        contexts = [
            build_context(each, ExplicitVRLittleEndian) for each in {one.SOPClassUID for one in found}
        ]
        options = {"contexts": contexts or [build_context(sop_class.CTImageStorage)]}
        yield "127.0.0.1", self.node_port, options | {"evt_handlers": [(evt.EVT_CONN_OPEN, opened)]}
        yield from self._get(event)

    def _get(self, event):
        found = self._matching(event.identifier)
        yield len(found)
        for dataset in found:
            if status := self.before_each(dataset):
                yield status, None
                return
            self.sent.append(dataset.SOPInstanceUID)
            yield 0xFF00, dataset


def _matches(dataset, key):
    value = str(dataset.get({"ModalitiesInStudy": "Modality"}.get(key.keyword, key.keyword), ""))
    if key.VR in ("DA", "TM") and "-" in key.value:
        first, last = key.value.split("-")
        return first <= value <= last
    return value == key.value
