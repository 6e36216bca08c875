"""A receiver on a real socket, with a desk that only takes notes."""

from contextlib import contextmanager
from uuid import uuid4

from pynetdicom import AE, evt

from kubnode.config import Config
from kubnode.dicom.net.scp.acceptor import Acceptor
from kubnode.dicom.net.sockets import tune
from tests.support.programs import free_port

PACS = {"ae_title": "PACS", "host": "127.0.0.1", "port": 104}


class Desk:
    def __init__(self, folder, **tables):
        self.port, self.folder = free_port(), folder / "spool"
        self.folder.mkdir()
        self.visits, self.arrivals, self.endings, self.rejections, self.not_kept = [], [], [], [], []
        self.opened, self.keep, self.rejected = (
            self.visits.append,
            self.arrivals.append,
            self.rejections.append,
        )
        self.configure(**tables)

    def configure(self, **tables):
        self.config = Config(**{"node": {"port": self.port}, "peers": {"pacs": PACS}} | tables)

    def check_room(self):
        pass

    def new_path(self):
        return self.folder / uuid4().hex

    def dropped(self, visit, sop_class_uid):
        self.not_kept.append(sop_class_uid)

    def closed(self, visit, ending):
        self.endings.append((visit, ending))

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
    desk = Desk(folder, **tables)
    desk.receiver = Acceptor(lambda: desk.config, desk)
    desk.receiver.start()
    try:
        yield desk
    finally:
        desk.receiver.stop(grace_s=0)
