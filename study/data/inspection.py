"""What a look at the data finds, gathered so that the user hears of everything in one pass."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from analysis.records import Note
from search_spaces.common.errors import InputError, ListedProblems, count, some


def left_out_notes(dropped: Mapping[str, int]) -> list[Note]:
    """A note for each reason why rows were left out."""
    return [Note(text=f"{count(rows, 'row')} left out ({reason})") for reason, rows in dropped.items()]


@dataclass
class Inspection:
    """Problems stop the study. Warnings do not. `dropped` counts the rows left out, by reason.

    The data of a finished run is `settled`: it is read as it was, and no question is asked of it.
    """

    may_drop: Sequence[str] = ()
    settled: bool = False
    problems: list[str] = field(default_factory=list)
    warnings: list[Note] = field(default_factory=list)
    dropped: dict[str, int] = field(default_factory=dict)

    def warn(self, text: str, details: str = "") -> None:
        """Only `details` may name a row, a file or a patient."""
        self.warnings.append(Note(text=text, details=details))

    def say(self, text: str, details: str = "") -> None:
        """A reading that is plainly meant, or safe either way, has been taken."""
        self.warnings.append(Note(text=text, details=details, is_warning=False))

    def ask(self, question: str) -> None:
        """Two readings would give different figures. The text names the cause, and the key that settles it."""
        if not self.settled:
            self.problems.append(question)

    def drop(self, reason: str, rows: int) -> None:
        if rows:
            self.dropped[reason] = self.dropped.get(reason, 0) + rows

    def bad_rows(self, what: str, places: Sequence[str], remedy: str, kind: str | None = None, gone: int = 0) -> None:
        """Rows that cannot be used. They are dropped, `gone` of them newly, if the spec lists their `kind`."""
        if not places:
            return
        if kind in self.may_drop:
            self.drop(str(kind).replace("_", " "), gone)
        else:
            otherwise = f" To leave them out, add {kind} to data.drop." if kind else ""
            self.problems.append(f"{count(len(places), 'row')} with {what}: {some(places)}. {remedy}{otherwise}")

    @property
    def notes(self) -> list[Note]:
        """What a reader of the results should know."""
        return [*left_out_notes(self.dropped), *self.warnings]

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Note an InputError and go on."""
        try:
            yield
        except InputError as error:
            if isinstance(error, ListedProblems) and set(error.problems) & set(self.problems):  # it stopped at ours
                self.problems[:] = dict.fromkeys([*self.problems, *error.problems])
            else:
                self.problems.append(str(error))
