"""Whether the node could listen where its settings say, and use its certificates."""

import errno
import socket
import ssl
from collections.abc import Iterator, Sequence

from sqlalchemy import RowMapping

from kubnode.checks.verdict import Grade, Verdict
from kubnode.config import Config, ConfigError
from kubnode.network import tls
from kubnode.network.listening import listen, why_not_listening


def check_ports(config: Config, processes: Sequence[RowMapping]) -> Iterator[Verdict]:
    """`processes` are those that serve from this database now. A port that they hold is no fault."""
    ours = [process for process in processes if process["host"] == socket.gethostname()]
    node, console = config.node, config.console

    address, error = f"{node.host}:{node.port}", _try_to_listen(node.host, node.port)
    held = [process["address"] for process in ours if (process["address"] or "").endswith(f":{node.port}")]
    if error is None:
        yield Verdict(
            Grade.OK, "DICOM port", f"{address} is free, for {node.ae_title}. The node is not listening yet."
        )
    elif address in held:
        yield Verdict(Grade.OK, "DICOM port", f"The node is listening on {address}, as {node.ae_title}.")
    elif held and error.errno == errno.EADDRINUSE:
        yield Verdict(
            Grade.NOTE, "DICOM port", f"The node listens on {held[0]}. Restart it to listen on {address}."
        )
    else:
        yield Verdict(Grade.FAIL, "DICOM port", why_not_listening("node", node.host, node.port, error))

    address, error = f"{console.host}:{console.port}", _try_to_listen(console.host, console.port)
    in_use = error is not None and error.errno == errno.EADDRINUSE
    if error is None:
        yield Verdict(Grade.OK, "console port", f"{address} is free.")
    elif in_use and ours:
        yield Verdict(Grade.OK, "console port", f"{address} is in use, and the node is running.")
    elif in_use and "port" not in console.model_fields_set:
        text = (
            f"{address} is in use, so the console will take another and log it. Set console.port to choose."
        )
        yield Verdict(Grade.NOTE, "console port", text)
    else:
        yield Verdict(
            Grade.FAIL, "console port", why_not_listening("console", console.host, console.port, error)
        )


def check_certificates(config: Config) -> Iterator[Verdict]:
    if config.tls.certificate:
        try:
            tls.check(config.tls)
        except ConfigError as error:
            yield Verdict(Grade.FAIL, "DICOM TLS", str(error))
        else:
            yield Verdict(Grade.OK, "DICOM TLS", str(config.tls.certificate))
    if certificate := config.console.certificate:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
                certificate, config.console.key, password=""
            )
        except OSError:
            advice = "must be a certificate and its key, readable, in PEM form and with no passphrase"
            yield Verdict(Grade.FAIL, "console TLS", f"console.certificate and console.key {advice}.")
        else:
            yield Verdict(Grade.OK, "console TLS", str(certificate))


def _try_to_listen(host: str, port: int) -> OSError | None:
    try:
        listen(host, port).close()
    except OSError as error:
        return error
    return None
