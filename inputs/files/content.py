"""A file's bytes as text."""

import chardet

from treetune.inputs.errors import InputError
from treetune.inputs.files.limits import MAX_FILE_BYTES

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# A table has few words, so a code page is offered only if Western tables seldom pass for it. That rules out the
# Central European, Thai and DOS pages, and Big5 and cp949, in each of which "°C" is one character.
_ALPHABETS = ("cp1252", "cp1254", "cp1251", "koi8-r", "cp1253", "cp1255", "cp1256")
_EAST_ASIAN = ("cp932", "euc-jp", "gb18030", "euc-kr")


def decode_text(content: bytes, encoding: str | None, source: object, notes: list[str]) -> str:
    """Turn bytes into text.

    Args:
        content: The whole file.
        encoding: Its encoding, or None to detect it.
        source: What messages call the file.
        notes: Gains a note if a code page was detected, since that can only be a guess.
    """
    not_a_table = InputError(f"{source} is not a table. Give CSV, TSV, Parquet or xlsx, or name its --encoding.")
    chosen = choose_encoding(content, encoding, notes)
    try:
        text = content.decode(chosen)
    except (LookupError, UnicodeDecodeError) as error:
        if not encoding:
            raise not_a_table from None
        raise undecodable_error(source, chosen, error) from None
    if "\0" in text:
        raise not_a_table
    return text


def choose_encoding(content: bytes, given: str | None, notes: list[str]) -> str:
    """Return the encoding that is given, or else the one that `content` shows. A code page gets a note."""
    chosen = given or _detect_encoding(content) or "utf-8"  # chardet names none for text with control characters
    if not given and chosen not in _UNICODE and not content.isascii():
        notes.append(f"The file is not Unicode, and is read as {chosen}. If its letters look wrong, give --encoding.")
    return chosen


def undecodable_error(source: object, encoding: str, error: Exception) -> InputError:
    """Word the error for a file that is not in `encoding`."""
    return InputError(f"{source} cannot be read as {encoding}: {error}. Give another --encoding.")


def _detect_encoding(content: bytes) -> str | None:
    return chardet.detect(
        content,
        max_bytes=MAX_FILE_BYTES,
        include_encodings=_UNICODE + _ALPHABETS + _EAST_ASIAN,
        prefer_superset=True,
        compat_names=False,
    )["encoding"]
