"""Which letters differ only in case. In locale C, PostgreSQL knows this only for ASCII."""

from functools import cache

_END_OF_CASED_LETTERS = 0x20000


def forms_of(letter: str) -> str:
    """Return every form of a letter, starting with the same one whichever is given."""
    return _forms().get(letter, letter)


def translation(phrase: str) -> tuple[str, str]:
    """Return the arguments for SQL's `translate` that give each letter of `phrase` one form."""
    letters = sorted(set(map(forms_of, phrase)))
    return (
        "".join(forms[1:] for forms in letters),
        "".join(forms[0] * len(forms[1:]) for forms in letters),
    )


@cache
def _forms() -> dict[str, str]:
    groups: dict[str, str] = {}
    for letter in map(chr, range(0x80, _END_OF_CASED_LETTERS)):
        upper = letter.upper()
        # Going through upper case unites the two lower-case sigmas.
        lower = (upper if len(upper) == 1 else letter).lower()
        if lower != letter and len(lower) == 1 and not lower.isascii():
            groups[lower] = groups.get(lower, lower) + letter
    # Turkish pairs the dotted and the dotless I in another way, so all four are one letter.
    groups["i"] = "iI\u0130\u0131"
    return {letter: forms for forms in groups.values() for letter in forms}
