"""Tables in Markdown, for the experiments' reports."""

from collections.abc import Iterable, Sequence


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def schedule(epochs: int, steps: int | None, batch: int, rate: float) -> str:
    return f"{epochs} epochs of {f'{steps} steps' if steps else 'one pass'}, batch {batch}, rate {rate:g}"
