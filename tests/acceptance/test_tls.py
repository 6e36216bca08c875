"""DICOM over TLS, with DCMTK at the other end in both directions."""

import shutil
import ssl
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

import pydicom
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from kubnode.config import Config, ConfigError
from kubnode.dicom.net.scp.acceptor import Acceptor
from kubnode.dicom.net.scu import StorageScu, StoreOutcome
from kubnode.hl7.mllp import MllpSender
from tests.support.films import changed, save
from tests.support.ingest import PACS, receiving
from tests.support.node import Node, film, peer
from tests.support.programs import free_port, program, wait_until
from tests.support.ris import Ris

PEM = serialization.Encoding.PEM


class Identity(NamedTuple):
    key: Path
    certificate: Path


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("pki"), {}

    def issue(name, issuer=None, *, host="127.0.0.1", days=1):
        key = rsa.generate_private_key(65537, 2048)
        subject = x509.Name.from_rfc4514_string(f"CN={name}")
        made[name] = key, subject
        place = x509.IPAddress(ip_address(host)) if host[0].isdigit() else x509.DNSName(host)
        now = datetime.now(UTC)
        certificate = (
            x509.CertificateBuilder(made[issuer or name][1], subject, key.public_key(), len(made))
            .not_valid_before(now - timedelta(2))
            .not_valid_after(now + timedelta(days))
            .add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName([place]), critical=False)
            .sign(made[issuer or name][0], hashes.SHA256())
        )
        files = Identity(folder / f"{name}.key", folder / f"{name}.pem")
        files.key.write_bytes(
            key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        files.certificate.write_bytes(certificate.public_bytes(PEM))
        return name, files

    return dict(
        [
            issue("ca"),
            issue("stranger"),
            issue("node", "ca"),
            issue("pacs", "ca"),
            issue("named", "ca", host="pacs.example"),
            issue("expired", "ca", days=-1),
        ]
    )


def settings(pki, own="node", ca="ca"):
    return {
        "certificate": str(pki[own].certificate),
        "key": str(pki[own].key),
        "ca": str(pki[ca].certificate),
    }


def dcmtk(pki, own="pacs", ca="ca"):
    return [*(["+tls", *pki[own]] if own else ["+tla"]), "+cf", pki[ca].certificate]


def succeeds(name, *arguments):
    return subprocess.run([program(name), *arguments], capture_output=True).returncode == 0


@contextmanager
def storescp(folder, options):
    port = free_port()
    (folder / "pacs").mkdir()
    server = subprocess.Popen([program("storescp"), *options, "-od", folder / "pacs", str(port)])
    try:
        listening = f":{port:04X} 00000000:0000 0A"
        wait_until(lambda: listening in Path("/proc/net/tcp").read_text(), "storescp")
        yield port
    finally:
        server.kill()
        server.wait()


def sender(tls, port, **keys):
    return StorageScu.for_peer(Config(tls=tls, peers={"pacs": peer("PACS", port, tls=True, **keys)}), "pacs")


def test_a_film_comes_and_its_results_go_over_tls(tmp_path, pki):
    source = film()
    with storescp(tmp_path, dcmtk(pki)) as port:
        node = Node(tmp_path, tls=settings(pki), pacs=peer("PACS", port, tls=True))
        with node.scripted():
            target = ["-aet", "PACS", "-aec", "KUBNODE", "127.0.0.1", str(node.port)]
            assert succeeds("storescu", *dcmtk(pki), *target, save(source, tmp_path / "film.dcm"))
            node.settled(1)
    results = [pydicom.dcmread(file) for file in (tmp_path / "pacs").iterdir()]
    assert [result.StudyInstanceUID for result in results] == [source.StudyInstanceUID] * 3


@pytest.mark.parametrize(
    ("own", "theirs", "fault"),
    [
        ("node", "pacs", None),
        ("node", "stranger", "not trusted"),
        ("node", "named", "tls_name"),
        ("stranger", "pacs", "ours"),
    ],
)
def test_an_hl7_message_goes_only_between_trusted_certificates(pki, own, theirs, fault):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pki["ca"].certificate)
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.load_cert_chain(pki[theirs].certificate, pki[theirs].key)
    with Ris(tls=context) as ris:
        config = Config(tls=settings(pki, own), peers={"ris": ris.peer | {"tls": True}})
        mllp = MllpSender.for_peer(config, "ris")
        response = mllp.send("MSH|^~\\&|KUBNODE||||20270104||ORU^R01^ORU_R01|1|P|2.5\r", "1")
        assert (response.outcome is StoreOutcome.STORED) == (fault is None) == bool(ris.messages)
        if own == "node":
            assert fault in mllp.probe() if fault else mllp.probe() is None


@pytest.fixture
def scp(tmp_path, pki):
    peers = {"pacs": PACS | {"tls": True}, "room": PACS | {"ae_title": "CR1"}}
    with receiving(tmp_path, tls=settings(pki), peers=peers) as scp:
        yield scp


def test_a_large_object_arrives_whole_and_a_plain_peer_shares_the_port(scp, tmp_path, pki):
    source = changed(film(), PixelData=bytes(range(256)) * 2**14)
    file = save(source, tmp_path / "film.dcm")
    assert succeeds("storescu", *dcmtk(pki), *scp.target(), file)
    assert succeeds("storescu", *scp.target("CR1"), file)
    assert [pydicom.dcmread(each.file).PixelData == source.PixelData for each in scp.instances] == [True] * 2


@pytest.mark.parametrize(
    ("own", "title", "reason"),
    [
        ("plain", "PACS", "It called without TLS, and peers.pacs.tls is true."),
        (None, "PACS", "did not return a certificate"),
        ("stranger", "PACS", "not trusted: self-signed certificate"),
        ("expired", "PACS", "not trusted: certificate has expired"),
        ("pacs", "STRANGER", "No peer has this AE title."),
    ],
)
def test_a_caller_needs_a_trusted_certificate_as_well_as_its_title(scp, pki, own, title, reason):
    assert not succeeds("echoscu", *([] if own == "plain" else dcmtk(pki, own)), *scp.target(title))
    (rejection,) = wait_until(lambda: scp.rejections, "the report")
    assert reason in rejection.reason


def test_a_node_without_tls_says_that_it_was_called_with_it(tmp_path, pki):
    with receiving(tmp_path) as scp:
        assert not succeeds("echoscu", *dcmtk(pki), *scp.target())
    assert scp.rejections[0].reason.startswith("It called with TLS. tls: give certificate")


def test_changed_files_are_in_force_without_a_restart_and_may_trust_one_peer_alone(tmp_path, pki):
    trusted = shutil.copy(pki["stranger"].certificate, tmp_path / "trusted.pem")
    with receiving(tmp_path, tls=settings(pki) | {"ca": trusted}) as scp:
        assert not succeeds("echoscu", *dcmtk(pki), *scp.target())
        shutil.copy(pki["pacs"].certificate, trusted)
        assert succeeds("echoscu", *dcmtk(pki), *scp.target())
        assert not succeeds("echoscu", *dcmtk(pki, "named"), *scp.target())


@pytest.mark.parametrize(
    ("theirs", "ours", "fault"),
    [
        ("stranger", "node", "not trusted: self-signed certificate. See tls.ca."),
        ("expired", "node", "certificate has expired"),
        ("named", "node", "not valid for '127.0.0.1'. See tls_name."),
        ("pacs", "stranger", "TLS"),
        ("plain", "node", "TLS"),
    ],
)
def test_nothing_is_sent_unless_each_side_trusts_the_other(tmp_path, pki, theirs, ours, fault):
    with storescp(tmp_path, [] if theirs == "plain" else dcmtk(pki, theirs)) as port:
        (response,) = sender(settings(pki, ours), port).store([save(film(), tmp_path / "film.dcm")])
    assert response.outcome is StoreOutcome.UNREACHABLE and fault in response.detail, response
    assert list((tmp_path / "pacs").iterdir()) == []


def test_a_peer_may_be_known_by_another_name_than_its_host(tmp_path, pki):
    with storescp(tmp_path, dcmtk(pki, "named")) as port:
        probe = sender(settings(pki), port, tls_name="pacs.example").probe()
    assert (probe.fault, len(probe.accepts)) == (None, 4)


def test_files_that_cannot_be_used_stop_the_start_and_are_named(tmp_path, pki):
    key = serialization.load_pem_private_key(pki["node"].key.read_bytes(), None)
    locked = key.private_bytes(
        PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"x")
    )
    (tmp_path / "locked.key").write_bytes(locked)
    for change, message in [
        ({"certificate": tmp_path / "missing.pem"}, "tls.certificate: cannot read"),
        ({"key": pki["pacs"].key}, "tls.key: .* is not the key of"),
        ({"key": tmp_path / "locked.key"}, "with no passphrase"),
        ({"ca": pki["node"].key}, "tls.ca: .* holds no certificate"),
    ]:
        with pytest.raises(ConfigError, match=message):
            Acceptor(lambda change=change: Config(tls=settings(pki) | change), None)
