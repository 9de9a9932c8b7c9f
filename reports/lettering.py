"""SVG does not wrap text, so its width is estimated here, generously enough for any common sans-serif font."""

import unicodedata

_NARROW = frozenset(" .,:;'|!ijlIft()[]/-")
_WIDE = frozenset("mwMW%@&=<>+≤≥#")
_BOLD = 1.12


def text_width(text: str, size: float = 12, bold: bool = False) -> float:
    return sum(map(_ems, text)) * size * (_BOLD if bold else 1)


def _ems(character: str) -> float:
    if character in _NARROW:
        return 0.36
    if character in _WIDE:
        return 1.0
    if not character.isascii() and unicodedata.east_asian_width(character) in "WF":
        return 1.25
    return 0.74 if character.isupper() else 0.63


def wrap(text: str, width: float, size: float = 12, bold: bool = False) -> list[str]:
    """At spaces, and inside a word only if it is too long alone."""
    lines = [""]
    for word in text.split():
        joined = f"{lines[-1]} {word}".lstrip()
        if text_width(joined, size, bold) <= width:
            lines[-1] = joined
            continue
        lines += [""] if lines[-1] else []
        for character in word:
            lines += [""] if text_width(lines[-1] + character, size, bold) > width else []
            lines[-1] += character
    return lines if lines[0] else []


def clip(text: str, width: float, size: float = 12) -> str:
    if text_width(text, size) <= width:
        return text
    text = text[: int(width / (0.36 * size))]
    while text and text_width(f"{text}…", size) > width:
        text = text[:-1]
    return f"{text}…"
