"""Everything of pynetdicom's that the node replaces, or uses although it is not public API.

A replacement is an assignment, which would still succeed if pynetdicom renamed the method or stopped
calling it. So each is pinned here by its signature and its caller. Check all before allowing a new version.
"""

import inspect
import queue
import threading

import pytest
from pynetdicom import AE, _config
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dsutils import split_dataset
from pynetdicom.dul import DULServiceProvider
from pynetdicom.presentation import PresentationContext
from pynetdicom.transport import AssociationSocket


@pytest.mark.parametrize(
    ("method", "parameters", "caller", "call"),
    [
        # sockets.tune and Requestor._on_connected: large reads, and the reason for a TLS failure
        (AssociationSocket.recv, ["nr_bytes"], DULServiceProvider._read_pdu_data, "self.socket.recv("),
        # sockets.tune: the reactor must not take responses, and a request must wait for its own
        (DIMSEServiceProvider.get_msg, ["block"], Association._run_reactor, "dimse.get_msg(block=False)"),
        (DIMSEServiceProvider.get_msg, ["block"], Association.send_c_store, "dimse.get_msg(block=True)"),
        (DIMSEServiceProvider.get_msg, ["block"], Association.send_c_echo, "dimse.get_msg(block=True)"),
        # Requestor._read_tolerantly
        (
            DULServiceProvider._decode_pdu,
            ["bytestream"],
            DULServiceProvider._read_pdu_data,
            "self._decode_pdu(",
        ),
        # requestor._limit_send_queue
        (DULServiceProvider.send_pdu, ["primitive"], DIMSEServiceProvider.send_msg, "self.dul.send_pdu("),
    ],
)
def test_a_replaced_method_keeps_its_signature_and_its_caller(method, parameters, caller, call):
    assert list(inspect.signature(method).parameters) == ["self", *parameters]
    assert call in inspect.getsource(caller)


def test_the_socket_can_be_swapped_for_a_tls_one_before_anything_is_sent():
    source = inspect.getsource(AssociationSocket.connect)
    assert source.index("self.socket.connect(") < source.index("evt.EVT_CONN_OPEN")
    assert source.index("evt.EVT_CONN_OPEN") < source.index("self.provider_queue.put(")
    assert "self.socket.send(" in inspect.getsource(AssociationSocket.send)


def test_the_send_queue_and_its_thread_are_where_the_requestor_looks():
    association = Association(AE(), "requestor")
    assert isinstance(association.dul, threading.Thread)
    assert isinstance(association.dul.to_provider_queue, queue.Queue)
    assert "self.to_provider_queue.put(" in inspect.getsource(DULServiceProvider.send_pdu)
    assert isinstance(DIMSEServiceProvider.maximum_pdu_size, property)
    assert callable(association.kill)


def test_a_file_is_sent_in_chunks_as_it_is():
    assert "STORE_SEND_CHUNKED_DATASET" in inspect.getsource(_config)
    assert "_config.STORE_SEND_CHUNKED_DATASET" in inspect.getsource(Association.send_c_store)
    assert list(inspect.signature(split_dataset).parameters) == ["path"]


def test_a_context_keeps_its_role_where_the_requestor_sets_it():
    assert "return self._as_scp" in inspect.getsource(PresentationContext.as_scp.fget)
