"""An SCP on a real socket, with an `Ingest` that only records its calls."""

from contextlib import contextmanager
from uuid import uuid4

from pynetdicom import AE, evt

from kubnode.config import Config
from kubnode.dicom.net.scp.acceptor import Acceptor
from kubnode.dicom.net.sockets import tune
from tests.support.programs import free_port

PACS = {"ae_title": "PACS", "host": "127.0.0.1", "port": 104}


class RecordingIngest:
    def __init__(self, folder, **tables):
        self.port, self.folder = free_port(), folder / "spool"
        self.folder.mkdir()
        self.associations, self.instances, self.ends, self.rejections, self.dropped_classes = (
            [],
            [],
            [],
            [],
            [],
        )
        self.opened, self.store, self.rejected = (
            self.associations.append,
            self.instances.append,
            self.rejections.append,
        )
        self.configure(**tables)

    def configure(self, **tables):
        self.config = Config(**{"node": {"port": self.port}, "peers": {"pacs": PACS}} | tables)

    def check_free_space(self):
        pass

    def new_path(self):
        return self.folder / uuid4().hex

    def dropped(self, association, sop_class_uid):
        self.dropped_classes.append(sop_class_uid)

    def closed(self, association, end):
        self.ends.append((association, end))

    def files(self):
        return list(self.folder.iterdir())

    def target(self, calling_ae="PACS"):
        """As DCMTK's programs take it."""
        return ["-aet", calling_ae, "-aec", "KUBNODE", "127.0.0.1", str(self.port)]

    def associate(self, *contexts):
        entity = AE("PACS")
        for context in contexts:
            entity.add_requested_context(*context)
        handlers = [(evt.EVT_CONN_OPEN, tune)]
        return entity.associate("127.0.0.1", self.port, ae_title="KUBNODE", evt_handlers=handlers)


@contextmanager
def receiving(folder, **tables):
    scp = RecordingIngest(folder, **tables)
    scp.acceptor = Acceptor(lambda: scp.config, scp)
    scp.acceptor.start()
    try:
        yield scp
    finally:
        scp.acceptor.stop(grace_s=0)
