"""SVG does not wrap text, so its width is estimated here, generously enough for any common sans-serif font."""

import unicodedata

_NARROW = frozenset(" .,:;'|!ijlIft()[]/-")
_WIDE = frozenset("mwMW%@&=<>+≤≥#")
_NARROW_EMS = 0.36
_BOLD_FACTOR = 1.12


def text_width(text: str, size: float = 12, bold: bool = False) -> float:
    """Estimate how many pixels wide `text` is in a font of `size` pixels."""
    return sum(map(_ems, text)) * size * (_BOLD_FACTOR if bold else 1)


def wrap(text: str, width: float, size: float = 12, bold: bool = False) -> list[str]:
    """Break `text` into lines of at most `width` pixels: at spaces, and inside a word only if it is too long alone."""
    lines = [""]
    for word in text.split():
        joined = f"{lines[-1]} {word}".lstrip()
        if text_width(joined, size, bold) <= width:
            lines[-1] = joined
            continue
        if lines[-1]:
            lines.append("")
        for character in word:
            if text_width(lines[-1] + character, size, bold) > width:
                lines.append("")
            lines[-1] += character
    return lines if lines[0] else []


def clip(text: str, width: float, size: float = 12) -> str:
    """Shorten `text` to `width` pixels, with an ellipsis for what is cut."""
    if text_width(text, size) <= width:
        return text
    most_characters = int(width / (_NARROW_EMS * size))
    text = text[:most_characters]
    while text and text_width(f"{text}…", size) > width:
        text = text[:-1]
    return f"{text}…"


def _ems(character: str) -> float:
    if character in _NARROW:
        return _NARROW_EMS
    if character in _WIDE:
        return 1.0
    if not character.isascii() and unicodedata.east_asian_width(character) in "WF":
        return 1.25
    return 0.74 if character.isupper() else 0.63
