"""Whether the models are whole, and load on the device that the settings ask for."""

from collections.abc import Iterator

from kubnode.analysis.bundle import BundleError
from kubnode.analysis.model import load_ct_model, load_model
from kubnode.analysis.runtime import unused_gpu
from kubnode.checks.verdict import Grade, Verdict
from kubnode.config import ModelSettings


def check_models(settings: ModelSettings) -> Iterator[Verdict]:
    kinds = (
        ("kub", load_model, settings.kub, settings.threshold),
        ("ct", load_ct_model, settings.ct, settings.ct_threshold),
    )
    whole = []
    for kind, load, folder, threshold in kinds:
        try:
            identity = load(folder, threshold=threshold, device="cpu").identity
        except BundleError as error:
            advice = (
                f"Mend model.{kind}, or remove it to use the shipped model."
                if folder
                else "Install kubnode again."
            )
            yield Verdict(Grade.FAIL, f"{kind.upper()} model", f"{str(error).rstrip('.')}. {advice}")
        else:
            whole.append((load, folder))
            text = f"{identity.name} {identity.version}, at threshold {identity.threshold:g}"
            yield Verdict(Grade.OK, f"{kind.upper()} model", text)
    if not whole:
        return
    try:
        device = min(load(folder, device=settings.device).device for load, folder in whole)  # cpu before cuda
    except BundleError as error:
        yield Verdict(Grade.FAIL, "device", f"model.device: {error}")
    else:
        idle = unused_gpu(device, settings.device)
        yield Verdict(Grade.NOTE if idle else Grade.OK, "device", f"{device}. {idle}" if idle else device)
