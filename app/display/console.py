"""Printing in which users' text stays text."""

from rich.console import Console


def make_console(quiet: bool = False, stderr: bool = True) -> Console:
    """Make a console whose markup is off, so that a column called "[red]" is printed as that."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, quiet=quiet)


def printable(text: str) -> str:
    """Escape the control characters in `text` that would steer a terminal. Line breaks stay."""
    return "".join(map(_escaped, text))


def _escaped(character: str) -> str:
    if character.isprintable() or character == "\n":
        return character
    return character.encode("unicode_escape").decode()
