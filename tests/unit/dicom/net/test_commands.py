"""What we pack ourselves is, byte for byte, what pydicom and pynetdicom would write."""

import pytest
from pydicom import Dataset, uid
from pynetdicom.dsutils import create_file_meta, encode, encode_file_meta

from kubnode.dicom.net.scp.pdu import (
    IMPLEMENTATION_CLASS_UID,
    IMPLEMENTATION_VERSION_NAME,
    Command,
    file_header,
)
from tests.support.wire import store_command


@pytest.mark.parametrize("instance_uid", ["1.2", "1.23"])
def test_a_files_header(instance_uid):
    uids = uid.CTImageStorage, instance_uid, uid.JPEGLSLossless
    meta = create_file_meta(sop_class_uid=uids[0], sop_instance_uid=uids[1], transfer_syntax=uids[2])
    meta.ImplementationClassUID = IMPLEMENTATION_CLASS_UID
    meta.ImplementationVersionName = IMPLEMENTATION_VERSION_NAME
    assert file_header(*uids) == bytes(128) + b"DICM" + encode_file_meta(meta)


@pytest.mark.parametrize("comment", [None, "odd", "even", "long" * 20])
def test_a_response(comment):
    response = Dataset()
    response.update({"CommandField": 0x8001, "MessageIDBeingRespondedTo": 65535, "Status": 0xA700})
    response.update({"AffectedSOPClassUID": "1.23", "AffectedSOPInstanceUID": "1.2"})
    response.update({"CommandDataSetType": 0x0101} | ({"ErrorComment": comment[:64]} if comment else {}))
    response.CommandGroupLength = len(encode(response, True, True))
    command = Command.decode(store_command(MessageID=65535, AffectedSOPClassUID="1.23"))
    assert command.response(0xA700, comment) == encode(response, True, True)


def test_a_command_without_its_number_is_refused():
    with pytest.raises(ValueError, match=r"\(0000,0110\)"):
        Command.decode(store_command(MessageID=None))
