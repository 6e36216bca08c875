"""A stand-in DICOMweb archive, and a STOW-RS client that sends bytes as they are."""

import io
import json
import ssl
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pydicom

from tests.support.programs import free_port

TOKEN = "a-token-of-enough-length"
CONTENT_TYPE = 'multipart/related; type="application/dicom"; boundary=frontier'


def encoded(dataset):
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def multipart(*files):
    opening = b"--frontier\r\nContent-Type: application/dicom\r\n\r\n"
    return b"".join(opening + file + b"\r\n" for file in files) + b"--frontier--\r\n"


def stow(port, body, *, token=TOKEN, path="studies", content_type=CONTENT_TYPE):
    """The status, and the answer as a data set if it is one."""
    headers = {"Content-Type": content_type} | ({"Authorization": f"Bearer {token}"} if token else {})
    with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("POST", f"/dicom-web/{path}", body, headers)
        response = connection.getresponse()
        content = response.read().decode()
    is_dicom = "dicom+json" in response.getheader("Content-Type", "")
    return response.status, pydicom.Dataset.from_json(content) if is_dicom else content


def stow_answer(stored=(), failed=None):
    """`failed` is {SOP Instance UID: reason}."""

    def item(uid):
        return {"00081155": {"vr": "UI", "Value": [uid]}}

    failures = [item(uid) | {"00081197": {"vr": "US", "Value": [why]}} for uid, why in (failed or {}).items()]
    return {
        "00081198": {"vr": "SQ", "Value": failures},
        "00081199": {"vr": "SQ", "Value": [item(uid) for uid in stored]},
    }


class Call(NamedTuple):
    path: str
    headers: object
    body: bytes

    @property
    def files(self):
        boundary = b"--" + self.headers.get_boundary().encode()
        return [part.partition(b"\r\n\r\n")[2][:-2] for part in self.body.split(boundary)[1:-1]]


class WebServer:
    """Records each call. `answer(call)` gives (status, JSON or bytes[, headers]), or None to hang up."""

    def __init__(self, answer=lambda call: (200, {}), *, pem=None):
        self.answer, self.calls, self.port, self._pem = answer, [], free_port(), pem
        self.url = f"{'https' if pem else 'http'}://127.0.0.1:{self.port}/dicom-web"

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self._server.owner = self
        if self._pem:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self._pem)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        with suppress(ConnectionError):
            length = int(self.headers.get("Content-Length", 0))
            call = Call(self.path, self.headers, self.rfile.read(length))
            self.server.owner.calls.append(call)
            if len(call.body) == length and (answer := self.server.owner.answer(call)):
                self._send(*answer)

    do_GET = do_POST

    def _send(self, status, content, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass
