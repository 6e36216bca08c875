"""What can be wrong with a dataset. Problems are gathered, so that one run shows them all."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Problem(NamedTuple):
    file: str
    cause: str

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}"


class DatasetError(Exception):
    """The dataset cannot be used. The message lists every problem with its file."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        super().__init__(self.problems)

    @classmethod
    def at(cls, file: object, cause: str) -> "DatasetError":
        return cls([Problem(str(file), cause)])

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return str(self.problems[0])
        lines = (f"  {problem}" for problem in self.problems)
        return "\n".join([f"the dataset has {len(self.problems)} problems:", *lines])


class Problems(list[Problem]):
    def add(self, file: object, cause: str) -> None:
        self.append(Problem(str(file), cause))

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Note a DatasetError and go on."""
        try:
            yield
        except DatasetError as error:
            self.extend(error.problems)


@contextmanager
def reading(file: object) -> Iterator[None]:
    """Turn whatever a parser makes of a damaged file into a problem with that file."""
    try:
        yield
    except DatasetError:
        raise
    except KeyError as error:
        raise DatasetError.at(file, f"cannot be read: {error} is missing") from error
    except Exception as error:  # Pillow and pydicom raise a dozen kinds, with no common base.
        cause = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise DatasetError.at(file, f"cannot be read: {cause}") from error
