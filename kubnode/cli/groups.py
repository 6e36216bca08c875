"""A way to declare once a group of options that several commands take."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from typing import Any


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Each parameter that is a dataclass becomes an option for each field, named after its `prefix`."""
    own = _parameters(command)
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}
    members = {name: _parameters(group, getattr(group, "prefix", "")) for name, group in groups.items()}

    @wraps(command)
    def run(**options: Any) -> None:
        for name, group in groups.items():
            options[name] = group(**{field: options.pop(p.name) for field, p in members[name].items()})
        command(**options)

    flat = [option for name in own for option in members.get(name, {name: own[name]}).values()]
    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {option.name: option.annotation for option in flat}
    return run


def _parameters(target: Callable[..., Any], prefix: str = "") -> dict[str, inspect.Parameter]:
    return {
        name: parameter.replace(name=prefix + name, kind=parameter.KEYWORD_ONLY)
        for name, parameter in inspect.signature(target, eval_str=True).parameters.items()
    }
