"""What is wrong with a suppression file, and which option would mend it."""

from typing import ClassVar, NamedTuple


class Problem(NamedTuple):
    text: str
    option: str | None = None  # as the command spells it, without the dashes


class BadSuppressionFile(Exception):
    """The file cannot be imported, and this says why."""

    def __init__(self, *problems: Problem | str) -> None:
        self.problems = [Problem(each) if isinstance(each, str) else each for each in problems]
        lines = (f"{text} (--{option})" if option else text for text, option in self.problems)
        super().__init__("\n".join(lines))


class NeedsOption(ValueError):
    """A row that can be read once an option is given."""

    option: ClassVar[str]
