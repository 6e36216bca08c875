"""Whether each peer answers, accepts its result types, and can call the node."""

import socket
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from kubnode.admin.checks import CheckResult, Grade
from kubnode.config import Config, as_network
from kubnode.config.tables import is_loopback
from kubnode.dicom.net.scu import RESULT_CLASSES, Probe, StorageScu


def check_peers(config: Config, names: Sequence[str]) -> Iterator[CheckResult]:
    """In parallel, so that several unreachable peers take one time-out in all."""
    with ThreadPoolExecutor(16) as pool:
        yield from pool.map(lambda name: _check_peer(config, name), names)


def check_callers(config: Config) -> Iterator[CheckResult]:
    """Why a peer could not call the node. It is a failure only if no peer can."""
    if not config.peers:
        advice = "Add a PACS with `kubnode peers add`."
        yield CheckResult(
            Grade.NOTE, "peers", f"None, so results go to {config.node.data_dir / 'results'}. {advice}"
        )
    senders = [name for name, peer in config.peers.items() if peer.sources]
    faults = {name: fault for name in senders if (fault := _why_it_cannot_call(config, name))}
    for name, fault in faults.items():
        yield CheckResult(Grade.FAIL if len(faults) == len(senders) else Grade.NOTE, f"peer {name}", fault)


def _check_peer(config: Config, name: str) -> CheckResult:
    if (peer := config.peers[name]).port is None:
        return CheckResult(
            Grade.OK, f"peer {name}", f"{peer.ae_title} only sends, so test it with a C-ECHO from its side."
        )
    return check_probe(config, name, probe_peer(config, name))


def probe_peer(config: Config, name: str) -> Probe:
    return StorageScu.for_peer(config, name).probe()


def check_probe(config: Config, name: str, probe: Probe) -> CheckResult:
    peer, subject = config.peers[name], f"peer {name}"
    if probe.delivery_error:
        return CheckResult(
            Grade.FAIL, subject, f"{probe.delivery_error} Its settings are under [peers.{name}]."
        )
    accepted = [kind for kind in RESULT_CLASSES if kind in probe.accepts]
    answer = f"{peer.ae_title} at {peer.host}:{peer.port} answers{' over TLS' if peer.tls else ''}"
    answer += f", and accepts {', '.join(accepted) or 'no result type'}."
    is_sent_to = any(name in config.routes(sender) for sender in config.peers)
    if is_sent_to and (refused := [kind for kind in peer.results if kind not in probe.accepts]):
        classes = " and ".join(
            f"{kind} ({RESULT_CLASSES[kind].name}, {RESULT_CLASSES[kind]})" for kind in refused
        )
        advice = f"Configure it to accept {classes} from {config.node.ae_title}"
        if rest := [f'"{kind}"' for kind in peer.results if kind in probe.accepts]:
            advice += f", or set results = [{', '.join(rest)}] under [peers.{name}]"
        return CheckResult(Grade.FAIL, subject, f"{answer} {advice}.")
    if peer.paused:
        return CheckResult(Grade.NOTE, subject, f"{answer} It is paused, so its results wait.")
    if probe.fault:
        return CheckResult(Grade.NOTE, subject, f"{answer} {probe.fault}")
    return CheckResult(Grade.OK, subject, answer)


def _why_it_cannot_call(config: Config, name: str) -> str | None:
    sources = config.peers[name].sources
    addresses = [address for source in sources for address in _addresses(source)]
    if not addresses:
        return (
            f"The name {sources[0]} does not resolve here, so {name} would be rejected when it calls. "
            f"Fix the name, or give its address, under [peers.{name}]."
        )
    return None if any(map(is_loopback, addresses)) else config.why_it_cannot_call(name)


def _addresses(source: str) -> list[str]:
    if as_network(source) is not None:
        return [source]
    try:
        return [str(found[4][0]) for found in socket.getaddrinfo(source, None)]
    except socket.gaierror:
        return []
