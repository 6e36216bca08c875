"""The node as a DICOMweb client: STOW-RS, QIDO-RS, WADO-RS and its logins."""

import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from urllib.parse import parse_qs, urlsplit

import pydicom
import pytest

from kubnode.config import Config, Peer
from kubnode.console.server import self_signed
from kubnode.dicom.net.archives import archive_for
from kubnode.dicom.net.query import (
    ArchiveError,
    ArchiveUnavailable,
    Retrieval,
    Series,
    StudyQuery,
    find_series,
    find_studies,
    patients_of_instance,
)
from kubnode.dicom.net.scu import LOST
from kubnode.dicom.net.web.sender import StowSender
from tests.support.films import save
from tests.support.ingest import RecordingIngest
from tests.support.node import film
from tests.support.orthanc import Orthanc
from tests.support.programs import wait_until
from tests.support.web import CONTENT_TYPE, TOKEN, WebServer, encoded, multipart, stow_answer


@pytest.fixture
def files(tmp_path):
    return [save(film(), tmp_path / f"{number}.dcm") for number in range(4)]


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    settings = {"LimitFindResults": 12}
    with Orthanc(
        tmp_path_factory.mktemp("orthanc"), plugins=["libOrthancDicomWeb.so"], settings=settings
    ) as it:
        yield it


def outcomes(responses):
    return [response.outcome.name for response in responses]


def uid_of(file):
    return pydicom.dcmread(file).SOPInstanceUID


def archive_at(url, **tables):
    return archive_for(Config(peers={"cloud": {"url": url}}, **tables), "cloud")


def test_orthanc_stores_the_files_unchanged_and_a_probe_stores_nothing(orthanc, files):
    sender, before = StowSender(Peer(url=f"{orthanc.url}/dicom-web/")), len(orthanc.get("/instances"))
    assert sender.probe() is None
    assert outcomes(sender.store(files)) == outcomes(sender.store(files)) == ["STORED"] * 4
    held = [orthanc.request(f"/instances/{key}/file") for key in orthanc.get("/instances")]
    assert len(held) == before + 4 and all(file.read_bytes() in held for file in files)


def test_a_url_that_is_not_the_root_is_named(orthanc, files):
    sender = StowSender(Peer(url=f"{orthanc.url}/other"))
    assert (
        "Check that url" in sender.probe() and "Check that url" in archive_at(f"{orthanc.url}/other").probe()
    )
    assert outcomes(sender.store(files[:1])) == ["UNREACHABLE"]


def test_orthanc_is_searched_past_its_cap_and_fetched_from(orthanc, tmp_path):
    name = "Yamada^Tarou=山田^太郎"
    attributes = {"SpecificCharacterSet": "ISO_IR 192", "PatientName": name, "PatientID": "A&B 1/2"}
    films = [
        film(StudyDate=f"200103{day:02}", AccessionNumber=f"N#{day}", **attributes) for day in range(1, 31)
    ]
    for each in films:
        orthanc.store(each)
    archive, ingest = archive_at(f"{orthanc.url}/dicom-web"), RecordingIngest(tmp_path)
    assert archive.probe() is None
    found = find_studies(archive, StudyQuery(days=(date(2001, 3, 1), date(2001, 3, 29))))
    assert found.is_complete
    assert [study.uid for study in found.studies] == [each.StudyInstanceUID for each in films[:29]]
    [study] = find_studies(archive, StudyQuery(accession_number="N#1", patient_id="A&B 1/2")).studies
    [series] = find_series(archive, study.uid)
    assert (series.uid, series.modality, series.instances) == (
        films[0].SeriesInstanceUID,
        films[0].Modality,
        1,
    )
    [patient] = patients_of_instance(archive, series, films[0].SOPInstanceUID)
    assert patient.id == "A&B 1/2" and patient.name.startswith("Yamada^Tarou")
    assert patients_of_instance(archive, Series("1.2.3", "1.2.4"), "1.2.5") == []
    archive.fetch(series, Retrieval(7, ingest))
    [instance] = ingest.instances
    assert (instance.retrieval, instance.caller.peer) == (7, "cloud")
    assert pydicom.dcmread(instance.file) == films[0]
    with pytest.raises(ArchiveError, match="404"):
        archive.fetch(Series("1.2.3", "1.2.4"), Retrieval(8, ingest))


def test_a_partial_answer_is_settled_object_by_object(files):
    stored, full, bad, _ = map(uid_of, files)
    with WebServer(lambda call: (202, stow_answer([stored], {full: 0xA700, bad: 0xC000}))) as server:
        assert outcomes(StowSender(Peer(url=server.url)).store(files)) == [
            "STORED",
            "LATER",
            "REFUSED",
            "LATER",
        ]


def test_a_refusal_that_names_no_object_is_traced_to_its_own(files):
    with WebServer(lambda call: (413 if files[1].read_bytes() in call.files else 200, b"")) as server:
        files[3].unlink()
        responses = StowSender(Peer(url=server.url)).store(files)
    assert outcomes(responses) == ["STORED", "REFUSED", "STORED", "REFUSED"]


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        ((200, b"<html>Log in</html>"), "UNREACHABLE"),
        ((202, b""), "LATER"),
        ((401, b""), "UNREACHABLE"),
        ((500, b""), "LATER"),
        ((503, b""), "UNREACHABLE"),
        ((200, b"", {"Content-Length": 50}), "LATER"),
    ],
)
def test_an_answer_in_doubt_never_counts_as_stored(files, answer, outcome):
    with WebServer(lambda call: answer) as server:
        assert outcomes(StowSender(Peer(url=server.url)).store(files[:1])) == [outcome]


def test_a_delivery_that_hangs_can_be_interrupted(files):
    released = threading.Event()
    with WebServer(lambda call: released.wait() and None) as server, ThreadPoolExecutor() as pool:
        sender = StowSender(Peer(url=server.url))
        sending = pool.submit(sender.store, files[:1])
        wait_until(lambda: server.calls, "the request")
        sender.interrupt()
        responses = sending.result()
        released.set()
        assert responses == [LOST] and outcomes(sender.store(files[:1])) == ["UNREACHABLE"]


def test_neither_a_redirect_nor_a_proxy_gets_the_request(files, monkeypatch):
    with WebServer() as other, WebServer(lambda call: (307, b"", {"Location": other.url})) as server:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{other.port}")
        monkeypatch.setenv("no_proxy", "")
        [response] = StowSender(Peer(url=server.url, token=TOKEN)).store(files[:1])
    assert "no redirect" in response.detail and len(server.calls) == 1 and not other.calls


def test_a_certificate_must_be_trusted_and_name_the_host(tmp_path):
    pem, other = tmp_path / "server.pem", tmp_path / "other.pem"
    for file in (pem, other):
        file.write_text(self_signed("127.0.0.1"))
    with WebServer(pem=pem) as server:
        for ca in (None, other):
            assert (
                "certificate is not trusted" in StowSender(Peer(url=server.url, token=TOKEN, ca=ca)).probe()
            )
        assert not server.calls
        assert StowSender(Peer(url=server.url, token=TOKEN, ca=pem)).probe() is None


def test_each_login_reaches_the_peer_and_a_token_file_is_read_again(tmp_path):
    file = tmp_path / "token"
    with WebServer() as server:
        StowSender(Peer(url=server.url, user="me", password="pässword")).probe()
        sender = StowSender(Peer(url=server.url, token_file=file))
        assert "Cannot read its token_file" in sender.probe()
        for text in ("\ufefffirst\r\n", "second"):
            file.write_text(text)
            sender.probe()
        file.write_text("top\nsecret")
        assert "secret" not in sender.probe()
    logins = [f"Basic {b64encode('me:pässword'.encode()).decode()}", "Bearer first", "Bearer second"]
    assert [call.headers["Authorization"] for call in server.calls] == logins


def test_an_oauth_token_is_kept_until_the_peer_rejects_it(files):
    def grant(call):
        if call.headers["Authorization"] != f"Basic {b64encode(b'node:s%26cret').decode()}":
            return 401, {"error": "invalid_client"}
        return 200, {"access_token": f"t{len(issuer.calls)}", "expires_in": 3600}

    valid = "Bearer t1"
    with (
        WebServer(grant) as issuer,
        WebServer(lambda call: (200 if call.headers["Authorization"] == valid else 401, {})) as server,
    ):
        keys = {"url": server.url, "oauth_url": issuer.url, "client_id": "node", "scope": "a b"}
        sender = StowSender(Peer(**keys, client_secret="s&cret"))
        assert sender.probe() is sender.probe() is None
        assert [call.body for call in issuer.calls] == [b"grant_type=client_credentials&scope=a+b"]
        valid = "Bearer t2"
        assert outcomes(sender.store(files[:1])) == ["STORED"]
        assert server.calls[-1].files == [files[0].read_bytes()]
        assert "gave no token" in StowSender(Peer(**keys, client_secret="wrong")).probe()


@pytest.mark.parametrize(("obeys_offset", "count", "is_capped"), [(True, 7, False), (False, 3, True)])
def test_pages_are_joined_or_else_reported_as_capped(obeys_offset, count, is_capped):
    def page(call):
        start = int(parse_qs(urlsplit(call.path).query)["offset"][0]) * obeys_offset
        studies = [{"0020000D": {"vr": "UI", "Value": [f"1.{n}"]}} for n in range(start, min(start + 3, 7))]
        return 200, studies, {"Warning": "299 a: There are additional results"} if start + 3 < 7 else {}

    with WebServer(page) as server:
        matches = archive_at(server.url).find("STUDY", {"StudyInstanceUID": ""})
    assert (len(matches.answers), matches.is_capped) == (count, is_capped)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda: multipart(encoded(film()))[:-100], "not whole"),
        (lambda: multipart(encoded(film()) + bytes(2**20)), "larger than 1 MiB"),
        (lambda: multipart(b"text"), "not a DICOM file"),
    ],
)
def test_a_bad_retrieval_leaves_no_file(tmp_path, body, reason):
    ingest = RecordingIngest(tmp_path)
    with WebServer(lambda call: (200, body(), {"Content-Type": CONTENT_TYPE})) as server:
        archive = archive_at(server.url, limits={"radiograph_mib": 1})
        with pytest.raises(ArchiveError, match=reason):
            archive.fetch(Series("1.2", "1.3"), Retrieval(1, ingest))
    assert not ingest.files() and not ingest.instances


def test_an_archive_that_is_down_is_unavailable():
    with WebServer() as server:
        archive = archive_at(server.url)
    with pytest.raises(ArchiveUnavailable, match="Cannot connect"):
        archive.find("STUDY", {"PatientID": "1"})
