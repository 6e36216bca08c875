"""Nodes for tests, a stand-in archive, and a model that does as the film tells it."""

import ctypes
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import tomlkit
from pydicom.uid import ExplicitVRLittleEndian
from pynetdicom import AE, AllStoragePresentationContexts, _config, evt
from pynetdicom.dsutils import split_dataset

from kubnode.config import load_config
from kubnode.dicom.net.scu import StorageScu
from kubnode.dicom.net.sockets import tune
from kubnode.findings import Analysis, FilmStone, ModelIdentity, Outcome, Side, SideBasis, Site
from kubnode.geometry import Mask
from kubnode.pipeline.models import Models
from kubnode.service.inference_process import InferenceProcess
from kubnode.service.node import running_node
from kubnode.service.roles import Role
from kubnode.store.database import open_store
from tests.support.films import radiograph
from tests.support.jobs import list_jobs
from tests.support.programs import free_port, wait_until
from tests.support.series import Thresholder

LONG_BODY_HU = 41
ROWS = {"stone": 200, "negative": 201, "crash": 202, "hang": 203, "raise": 204, "kill": 205}


def film(script="stone", **attributes):
    """A small radiograph, whose height tells `ScriptedModel` what to do."""
    return radiograph(np.random.default_rng(0).integers(0, 4096, (ROWS[script], 160)), 2.0, **attributes)


class ScriptedModel:
    identity = ModelIdentity("scripted", "1", "0" * 64, 0.5)
    device = "cpu"

    def analyze(self, film):
        rows = film.shape[0]
        if rows == ROWS["crash"]:
            ctypes.string_at(0)
        if rows == ROWS["kill"]:
            os.kill(os.getpid(), signal.SIGKILL)
        if rows == ROWS["hang"]:
            threading.Event().wait()
        if rows == ROWS["raise"]:
            raise ValueError("Test^Film is not a number")
        if rows != ROWS["stone"]:
            return Analysis(Outcome.NO_STONE_DETECTED, self.identity)
        stone = FilmStone(
            1, Side.LEFT, Site.KIDNEY, None, 8.0, 6.0, 0.9, Mask(60, 110, np.ones((4, 3), bool))
        )
        basis = {"size_basis": film.size_basis, "side_basis": SideBasis.TAG}
        return Analysis(Outcome.STONES, self.identity, (stone,), **basis)


class ScriptedCtModel(Thresholder):
    """A body of `LONG_BODY_HU` has a urinary tract that needs 30 slices."""

    def analyze(self, volume):
        analysis = super().analyze(volume)
        if (volume.hu == LONG_BODY_HU).any() and len(volume.hu) < 30:
            return replace(analysis, not_assessed=("lower ureters", "bladder"), partial=True)
        return analysis


def scripted_models():
    return Models(ScriptedModel, ScriptedCtModel)


def peer(ae_title, port, **keys):
    return {"ae_title": ae_title, "host": "127.0.0.1", "port": port, **keys}


class Node:
    """A node's folder and settings. `process()` runs `kubnode serve`; `scripted()` serves from here."""

    def __init__(self, folder, *, port=None, **tables):
        """Each keyword is a table of the settings, or else a peer."""
        settings = {
            name: tables.pop(name, None) or {}
            for name in ("node", "model", "limits", "console", "tls", "dicomweb", "review")
        }
        peers = tables
        self.folder, self.port = Path(folder), port or free_port()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.file, self.data_dir = self.folder / "kubnode.toml", self.folder / "kubnode-data"
        self.caller = next((each["ae_title"] for each in peers.values() if "ae_title" in each), "ANYONE")
        settings |= {"node": {"port": self.port} | settings["node"], "peers": peers}
        self.file.write_text(tomlkit.dumps({name: keys for name, keys in settings.items() if keys}))
        self.command = [sys.executable, "-m", "kubnode", "serve", "--config", str(self.file)]

    @contextmanager
    def scripted(self, *roles, **options):
        inference = InferenceProcess(scripted_models, **options)
        with running_node(load_config(self.file), roles or tuple(Role), inference) as self.running:
            self.store = self.running.store
            yield self

    @contextmanager
    def process(self, *roles, env=None):
        command = [*self.command, *(f"--role={role}" for role in roles)]
        with (self.folder / "log").open("w") as log, (self.folder / "output").open("w") as output:
            self.popen = subprocess.Popen(command, stderr=log, stdout=output, env=env, start_new_session=True)
        try:
            wait_until(lambda: "url" in self.log() or self.popen.poll() is not None, "the node", 120)
            assert self.popen.poll() is None, self.log()
            with open_store(load_config(self.file).node) as self.store:
                yield self
        finally:
            self.popen.terminate()
            self.popen.wait(60)

    def edit(self, old, new):
        """In place, as a person's editor does."""
        assert old in self.file.read_text()
        self.file.write_text(self.file.read_text().replace(old, new, 1))

    def log(self):
        return (self.folder / "log").read_text()

    def inference_pid(self):
        return int(re.findall(r"model loaded.*pid\D+(\d+)", self.log())[-1])

    def sender(self, calling_ae=None, called_ae="KUBNODE"):
        return StorageScu(
            calling_ae=calling_ae or self.caller, called_ae=called_ae, host="127.0.0.1", port=self.port
        )

    def send(self, dataset, calling_ae=None):
        dataset.save_as(self.folder / "outgoing.dcm", enforce_file_format=True)
        assert send_bytes(self.folder / "outgoing.dcm", self.port, calling_ae or self.caller).Status == 0

    @contextmanager
    def association(self, sop_class, calling_ae=None):
        """Yields a function that stores datasets, all on one association."""
        entity = AE(calling_ae or self.caller)
        entity.add_requested_context(sop_class, ExplicitVRLittleEndian)
        handlers = [(evt.EVT_CONN_OPEN, tune)]
        association = entity.associate("127.0.0.1", self.port, ae_title="KUBNODE", evt_handlers=handlers)
        try:
            yield lambda *datasets: {association.send_c_store(each).Status for each in datasets}
        finally:
            association.release()

    def jobs(self):
        return list_jobs(self.store)

    def settled(self, count):
        """Waits for at least `count` jobs, with nothing left to do for any."""

        def done():
            jobs = self.jobs()
            return len(jobs) >= count and all(job.settled for job in jobs) and jobs

        return wait_until(done, f"{count} settled jobs", 120)


def send_bytes(path, port, calling_ae="ANYONE"):
    """C-STORE a file exactly as it is, damaged or not. Returns the response, or None if it is declined."""
    meta, _ = split_dataset(path)
    entity = AE(calling_ae)
    entity.add_requested_context(meta.MediaStorageSOPClassUID, meta.TransferSyntaxUID)
    association = entity.associate(
        "127.0.0.1", port, ae_title="KUBNODE", evt_handlers=[(evt.EVT_CONN_OPEN, tune)]
    )
    if not association.is_established:
        return None
    with patch.object(_config, "STORE_SEND_CHUNKED_DATASET", True):
        response = association.send_c_store(path)
    association.release()
    return response


class Archive:
    """An SCP that records every store. `answer(event)` gives the status, and may do worse."""

    def __init__(self, ae_title="PACS", *, answer=lambda event: 0, declines=(), syntaxes=None):
        self.port, self.answer = free_port(), answer
        self.peer = peer(ae_title, self.port)
        self.stored, self.associations = [], []
        self.entity = AE(ae_title)
        for context in AllStoragePresentationContexts:
            if context.abstract_syntax not in declines:
                self.entity.add_supported_context(context.abstract_syntax, syntaxes)

    def __enter__(self):
        handlers = [(evt.EVT_C_STORE, self._store), (evt.EVT_ACCEPTED, self.associations.append)]
        self.entity.start_server(("127.0.0.1", self.port), block=False, evt_handlers=handlers)
        return self

    def __exit__(self, *exception):
        self.entity.shutdown()

    def modalities(self, source=None):
        """Of what it holds, or of what it holds in the study of `source`."""
        mine = (
            each for each in self.stored if not source or each.StudyInstanceUID == source.StudyInstanceUID
        )
        return sorted("SC" if "ConversionType" in each else each.Modality for each in mine)

    def _store(self, event):
        status = self.answer(event)
        if status == 0 and event.assoc.is_established:
            self.stored.append(event.dataset)
            self.stored[-1].file_meta = event.file_meta
        return status
