"""Whether each peer answers, accepts what it is sent, can be searched, and can call the node."""

import socket
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from pydicom.uid import KeyObjectSelectionDocumentStorage
from pynetdicom import build_context

from kubnode.admin.checks import CheckResult, Grade
from kubnode.config import Config, as_network
from kubnode.config.tables import is_loopback
from kubnode.dicom.net.archives import archive_for
from kubnode.dicom.net.requestor import Requestor, Unreachable, how_to_call
from kubnode.dicom.net.scu import RESULT_CLASSES, SYNTAXES, Probe, StorageScu
from kubnode.dicom.net.web.sender import StowSender
from kubnode.hl7.mllp import MllpSender

REJECTION_NOTE_CLASS = KeyObjectSelectionDocumentStorage


def check_peers(config: Config, names: Sequence[str]) -> Iterator[CheckResult]:
    """In parallel, so that several unreachable peers take one time-out in all."""
    with ThreadPoolExecutor(16) as pool:
        for results in pool.map(lambda name: _check_peer(config, name), names):
            yield from results


def check_callers(config: Config) -> Iterator[CheckResult]:
    """Why a peer could not call the node. It is a failure only if no peer can."""
    if not config.peers:
        advice = "Add a PACS with `kubnode peers add`."
        yield CheckResult(
            Grade.NOTE, "peers", f"None, so results go to {config.node.data_dir / 'results'}. {advice}"
        )
    senders = [name for name, peer in config.peers.items() if peer.sources or peer.sender_token]
    if not senders and any(peer.hl7 for peer in config.peers.values()):
        yield CheckResult(Grade.NOTE, "peers", "None of them sends images. Add one with `kubnode peers add`.")
    callers = [name for name in senders if config.peers[name].sources]
    faults = {name: fault for name in callers if (fault := _why_it_cannot_call(config, name))}
    for name, fault in faults.items():
        yield CheckResult(Grade.FAIL if len(faults) == len(senders) else Grade.NOTE, f"peer {name}", fault)


def _check_peer(config: Config, name: str) -> list[CheckResult]:
    if (peer := config.peers[name]).can_receive:
        return list(check_services(config, name, probe_peer(config, name)))
    request = "a C-ECHO" if peer.ae_title else f"STOW-RS to /dicom-web on port {config.dicomweb.port},"
    text = f"{peer.ae_title or 'It'} only sends, so test it with {request} from its side."
    return [CheckResult(Grade.OK, f"peer {name}", text)]


def probe_peer(config: Config, name: str) -> Probe:
    if (peer := config.peers[name]).url:
        return Probe(StowSender(peer).probe())
    if peer.hl7:
        return Probe(MllpSender.for_peer(config, name).probe())
    return StorageScu.for_peer(config, name).probe()


def check_services(config: Config, name: str, probe: Probe) -> Iterator[CheckResult]:
    """A peer that does not answer is asked nothing more."""
    yield _check_storage(config, name, probe)
    if probe.delivery_error is None and config.peers[name].can_be_queried:
        yield _check_archive(config, name)
        if config.peers[name].withdraw:
            yield _check_rejection_notes(config, name)


def _check_archive(config: Config, name: str) -> CheckResult:
    """Many peers only store. So this fails only where `retrieve` shows that more is expected."""
    peer, subject = config.peers[name], f"query {name}"
    services = "QIDO-RS" if peer.url else f"C-FIND and C-{peer.retrieve.upper()}"
    if (fault := archive_for(config, name).probe()) is None:
        text = f"It answers {services}, for backfills."
        if (
            not peer.url and peer.retrieve == "move"
        ):  # some look up the destination only for a study that exists
            text += f' It must also know "{config.node.ae_title}" as a C-MOVE destination.'
        return CheckResult(Grade.OK, subject, text)
    text = f"A backfill cannot use it. {fault}"
    if peer.priors:
        text += " Priors can come only from the node's own spool."
    if peer.withdraw:
        text += " While it cannot be searched, check possibly misfiled results and removals by hand."
    return CheckResult(Grade.FAIL if "retrieve" in peer.model_fields_set else Grade.NOTE, subject, text)


def _check_rejection_notes(config: Config, name: str) -> CheckResult:
    subject = f"withdraw {name}"
    if config.peers[name].url:
        text = "Rejection notes go by STOW-RS, which cannot show beforehand whether they are accepted."
        return CheckResult(Grade.NOTE, subject, text)
    # With a context that it accepts, a peer names the one that it declines instead of ending the association.
    contexts = [build_context(each, SYNTAXES) for each in (REJECTION_NOTE_CLASS, *RESULT_CLASSES.values())]
    try:
        with Requestor(**how_to_call(config, name)).association(contexts) as association:
            accepted = [context.abstract_syntax for context in association.accepted_contexts]
    except Unreachable as error:
        return CheckResult(Grade.FAIL, subject, str(error))
    if REJECTION_NOTE_CLASS in accepted:
        text = "It accepts rejection notes. Only an archive that supports IOCM acts on them."
        return CheckResult(Grade.OK, subject, text)
    advice = f"Configure it to accept them, or remove withdraw under [peers.{name}]."
    text = f"It does not accept rejection notes ({REJECTION_NOTE_CLASS.name}, {REJECTION_NOTE_CLASS})."
    return CheckResult(Grade.FAIL, subject, f"{text} {advice}")


def _check_storage(config: Config, name: str, probe: Probe) -> CheckResult:
    peer, subject = config.peers[name], f"peer {name}"
    if probe.delivery_error:
        return CheckResult(
            Grade.FAIL, subject, f"{probe.delivery_error} Its settings are under [peers.{name}]."
        )
    paused = " It is paused, so its results wait." if peer.paused else ""
    if peer.hl7:
        senders = config.senders_to(name)
        text = f"{peer.hl7} accepts a connection{' over TLS' * peer.tls}; only a result will test its HL7. "
        text += f"It gets the results of images from {', '.join(senders) or 'nobody'}.{paused}"
        return CheckResult(Grade.OK if senders and not paused else Grade.NOTE, subject, text)
    if peer.url:  # only an object shows whether its type is accepted
        return CheckResult(
            Grade.NOTE if paused else Grade.OK, subject, f"{peer.url} answers STOW-RS.{paused}"
        )
    accepted = [kind for kind in RESULT_CLASSES if kind in probe.accepts]
    answer = f"{peer.in_words} answers{' over TLS' if peer.tls else ''}"
    answer += f", and accepts {', '.join(accepted) or 'no result type'}."
    if config.senders_to(name) and (refused := [kind for kind in peer.results if kind not in probe.accepts]):
        classes = " and ".join(
            f"{kind} ({RESULT_CLASSES[kind].name}, {RESULT_CLASSES[kind]})" for kind in refused
        )
        advice = f"Configure it to accept {classes} from {config.node.ae_title}"
        if rest := [f'"{kind}"' for kind in peer.results if kind in probe.accepts]:
            advice += f", or set results = [{', '.join(rest)}] under [peers.{name}]"
        return CheckResult(Grade.FAIL, subject, f"{answer} {advice}.")
    if paused:
        return CheckResult(Grade.NOTE, subject, f"{answer}{paused}")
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
