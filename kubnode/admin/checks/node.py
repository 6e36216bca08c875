"""Whether the node could start: its models, ports and certificates."""

import errno
import socket
import ssl
from collections.abc import Iterator, Sequence

from sqlalchemy import RowMapping

from kubnode.admin.checks import CheckResult, Grade
from kubnode.config import Config, ConfigError, ModelSettings
from kubnode.dicom.net import tls
from kubnode.dicom.net.sockets import listen, why_not_listening
from kubnode.inference.bundle import BundleError
from kubnode.inference.runtime import unused_gpu
from kubnode.pipeline.models import load_ct_model, load_kub_model


def check_models(settings: ModelSettings) -> Iterator[CheckResult]:
    kinds = (
        ("kub", load_kub_model, settings.kub, settings.threshold),
        ("ct", load_ct_model, settings.ct, settings.ct_threshold),
    )
    loaded = []
    for kind, load, folder, threshold in kinds:
        try:
            identity = load(folder, threshold=threshold, device="cpu").identity
        except BundleError as error:
            advice = (
                f"Fix model.{kind}, or remove it to use the shipped model."
                if folder
                else "Install kubnode again."
            )
            yield CheckResult(Grade.FAIL, f"{kind.upper()} model", f"{str(error).rstrip('.')}. {advice}")
        else:
            loaded.append((load, folder))
            text = f"{identity.name} {identity.version}, at threshold {identity.threshold:g}"
            yield CheckResult(Grade.OK, f"{kind.upper()} model", text)
    if not loaded:
        return
    try:
        device = min(
            load(folder, device=settings.device).device for load, folder in loaded
        )  # cpu before cuda
    except BundleError as error:
        yield CheckResult(Grade.FAIL, "device", f"model.device: {error}")
    else:
        idle = unused_gpu(device, settings.device)
        yield CheckResult(Grade.NOTE if idle else Grade.OK, "device", f"{device}. {idle}" if idle else device)


def check_ports(config: Config, processes: Sequence[RowMapping]) -> Iterator[CheckResult]:
    """`processes` are those that serve from this database now. A port that they hold is no fault."""
    local = [process for process in processes if process["host"] == socket.gethostname()]
    node, console = config.node, config.console

    address, error = f"{node.host}:{node.port}", _try_to_listen(node.host, node.port)
    held = [process["address"] for process in local if (process["address"] or "").endswith(f":{node.port}")]
    if error is None:
        yield CheckResult(
            Grade.OK, "DICOM port", f"{address} is free, for {node.ae_title}. The node is not listening yet."
        )
    elif address in held:
        yield CheckResult(Grade.OK, "DICOM port", f"The node is listening on {address}, as {node.ae_title}.")
    elif held and error.errno == errno.EADDRINUSE:
        yield CheckResult(
            Grade.NOTE, "DICOM port", f"The node listens on {held[0]}. Restart it to listen on {address}."
        )
    else:
        yield CheckResult(Grade.FAIL, "DICOM port", why_not_listening("node", node.host, node.port, error))

    not_set = "port" not in console.model_fields_set
    yield _check_web_port(
        "console port", "console", console.host, console.port, bool(local), may_move=not_set
    )
    if (web := config.dicomweb).port:
        yield _check_web_port("STOW-RS port", "dicomweb", web.host, web.port, bool(local), may_move=False)


def _check_web_port(
    subject: str, table: str, host: str, port: int, is_running: bool, *, may_move: bool
) -> CheckResult:
    address, error = f"{host}:{port}", _try_to_listen(host, port)
    if error is None:
        return CheckResult(Grade.OK, subject, f"{address} is free.")
    if error.errno == errno.EADDRINUSE and is_running:
        return CheckResult(Grade.OK, subject, f"{address} is in use, and the node is running.")
    if error.errno == errno.EADDRINUSE and may_move:
        text = (
            f"{address} is in use, so the {table} will take another and log it. Set {table}.port to choose."
        )
        return CheckResult(Grade.NOTE, subject, text)
    return CheckResult(Grade.FAIL, subject, why_not_listening(table, host, port, error))


def check_certificates(config: Config) -> Iterator[CheckResult]:
    if config.tls.certificate:
        try:
            tls.check(config.tls)
        except ConfigError as error:
            yield CheckResult(Grade.FAIL, "DICOM TLS", str(error))
        else:
            yield CheckResult(Grade.OK, "DICOM TLS", str(config.tls.certificate))
    servers = ("console TLS", "console", config.console), ("STOW-RS TLS", "dicomweb", config.dicomweb)
    for subject, table, files in servers:
        if not files.certificate:
            continue
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(files.certificate, files.key, password="")
        except OSError:
            advice = "must be a certificate and its key, readable, in PEM form and with no passphrase"
            yield CheckResult(Grade.FAIL, subject, f"{table}.certificate and {table}.key {advice}.")
        else:
            yield CheckResult(Grade.OK, subject, str(files.certificate))


def _try_to_listen(host: str, port: int) -> OSError | None:
    try:
        listen(host, port).close()
    except OSError as error:
        return error
    return None
