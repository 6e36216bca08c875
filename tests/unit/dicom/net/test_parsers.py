"""The acceptor reads whatever pynetdicom writes, and reads it as pynetdicom does."""

from io import BytesIO
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from pynetdicom import build_context
from pynetdicom.dimse_messages import C_ECHO_RQ, C_STORE_RQ, DIMSEMessage
from pynetdicom.dimse_primitives import C_ECHO, C_STORE
from pynetdicom.dsutils import decode
from pynetdicom.pdu import A_ASSOCIATE_AC, A_ASSOCIATE_RQ, P_DATA_TF
from pynetdicom.pdu_primitives import A_ASSOCIATE, P_DATA

from benchmarks.fuzz import CountingIngest, Recording, find_fault, make_input, sessions
from kubnode.dicom.net.scp.negotiation import negotiate, normalise_acceptance, read_titles
from kubnode.dicom.net.scp.pdu import PduStream
from kubnode.dicom.net.sockets import VERIFICATION, Reader
from tests.support.wire import RELEASE

FIND = "1.2.840.10008.5.1.4.1.2.2.1"
UIDS = st.lists(st.integers(1, 99999), min_size=2, max_size=10).map(lambda parts: ".".join(map(str, parts)))
TITLES = st.text("AZaz09 _-.", min_size=1, max_size=16).filter(str.strip)
NUMBERS = st.integers(0, 65535)
CLASSES = st.sampled_from([VERIFICATION, uid.CTImageStorage, uid.ComprehensiveSRStorage, FIND, "1.3.12.2.1"])
SYNTAXES = st.lists(st.sampled_from(uid.AllTransferSyntaxes), min_size=1, max_size=4, unique=True)


@st.composite
def association_requests(draw):
    request = A_ASSOCIATE()
    request.application_context_name = "1.2.840.10008.3.1.1.1"
    request.calling_ae_title, request.called_ae_title = draw(TITLES), draw(TITLES)
    for number in draw(st.lists(st.integers(0, 127), min_size=1, max_size=6, unique=True)):
        context = build_context(draw(CLASSES), draw(SYNTAXES))
        context.context_id = 2 * number + 1
        request.presentation_context_definition_list.append(context)
    request.maximum_length_received, request.implementation_class_uid = draw(NUMBERS), draw(UIDS)
    return A_ASSOCIATE_RQ(request).encode()


@st.composite
def messages(draw):
    """The PDUs of one request, whose fragments are cut and packed in any way."""
    primitive, message = draw(st.sampled_from([(C_STORE, C_STORE_RQ), (C_ECHO, C_ECHO_RQ)]))
    primitive, message = primitive(), message()
    primitive.MessageID, primitive.AffectedSOPClassUID = draw(NUMBERS), draw(UIDS)
    if isinstance(primitive, C_STORE):
        primitive.AffectedSOPInstanceUID, primitive.Priority = draw(UIDS), draw(st.integers(0, 2))
        primitive.MoveOriginatorApplicationEntityTitle = draw(st.none() | TITLES)
        primitive.DataSet = BytesIO(draw(st.binary(min_size=1, max_size=200)))
    message.primitive_to_message(primitive)
    fragments = message.encode_msg(2 * draw(st.integers(0, 127)) + 1, draw(st.integers(7, 300)))
    values, step = [each.presentation_data_value_list[0] for each in fragments], draw(st.integers(1, 5))
    pdus = []
    for start in range(0, len(values), step):
        data = P_DATA()
        data.presentation_data_value_list.extend(values[start : start + step])
        pdus.append(P_DATA_TF(data).encode())
    return pdus


def read_by_pynetdicom(kind, content):
    pdu = kind()
    pdu.decode(content)
    return pdu.to_primitive()


def results(acceptance):
    contexts = read_by_pynetdicom(A_ASSOCIATE_AC, acceptance).presentation_context_definition_results_list
    return {each.context_id: each.transfer_syntax[0] if each.result == 0 else None for each in contexts}


@settings(max_examples=60)
@given(association_requests())
def test_an_association_request_and_its_answer(content):
    theirs = read_by_pynetdicom(A_ASSOCIATE_RQ, content)
    proposed = {each.context_id: each for each in theirs.presentation_context_definition_list}
    kind, body = PduStream(Recording(content), "").read_pdu()
    assert (kind, read_titles(bytes(body))) == (1, (theirs.calling_ae_title, theirs.called_ae_title))
    negotiated = negotiate(bytes(body))
    for number, context in proposed.items():
        if ours := negotiated.contexts.get(number):
            assert ours.sop_class == context.abstract_syntax != FIND
            assert ours.syntax in context.transfer_syntax
        elif context.abstract_syntax != FIND:
            assert context.abstract_syntax == uid.CTImageStorage
            assert uid.ExplicitVRLittleEndian not in context.transfer_syntax
    agreed = dict.fromkeys(proposed) | {number: each.syntax for number, each in negotiated.contexts.items()}
    first = {number: each.transfer_syntax[0] for number, each in proposed.items()}
    assert (
        results(negotiated.acceptance)
        == results(normalise_acceptance(negotiated.acceptance, first))
        == agreed
    )


@settings(max_examples=60)
@given(st.lists(messages(), min_size=1, max_size=3), NUMBERS)
def test_requests_and_their_responses(sent, status):
    stream = PduStream(Recording(b"".join(pdu for pdus in sent for pdu in pdus) + RELEASE), "")
    for ours, pdus in zip(stream.requests(), sent, strict=True):
        theirs = DIMSEMessage()
        for pdu in pdus:
            is_whole = theirs.decode_msg(read_by_pynetdicom(P_DATA_TF, pdu))
        assert is_whole and ours.context_id == theirs.context_id
        assert b"".join(map(bytes, ours.data or ())) == theirs.data_set.getvalue()
        command = theirs.command_set
        assert vars(ours.command) == {
            "operation": command.CommandField,
            "message_id": command.MessageID,
            "sop_class_uid": command.AffectedSOPClassUID,
            "sop_instance_uid": command.get("AffectedSOPInstanceUID", ""),
            "has_data": command.CommandDataSetType != 0x0101,
            "move_originator": (command.get("MoveOriginatorApplicationEntityTitle") or "").strip(),
            "move_message_id": command.get("MoveOriginatorMessageID") or 0,
        }
        response = decode(BytesIO(ours.command.response(status)), True, True)
        assert (response.MessageIDBeingRespondedTo, response.Status) == (command.MessageID, status)


def test_the_fuzzers_first_inputs_reach_the_spool_and_show_no_fault(tmp_path, recwarn):
    random, sources, ingest = Random(0), sessions(), CountingIngest(tmp_path / "object")
    assert {find_fault(make_input(*random.choice(sources), random), ingest) for _ in range(200)} == {None}
    assert ingest.counts["stored"] and ingest.counts["rejected"]


@given(
    content=st.binary(max_size=300), counts=st.lists(st.integers(0, 40), max_size=20), most=st.integers(1, 90)
)
def test_reads_give_the_stream_however_it_arrives(content, counts, most):
    class Trickle(Recording):
        def recv_into(self, buffer):
            return super().recv_into(buffer[:most])

    connection, reader, expected = Trickle(content), Reader(), BytesIO(content)
    for count in counts:
        assert reader.read(connection, count) == expected.read(count)
