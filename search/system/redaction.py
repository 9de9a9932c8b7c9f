"""Keeping passwords and tokens out of what is shown, logged or stored."""

import os
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from treetune.search.system.variables import SECRETS, VARIABLES

_SHORTEST_SECRET = 6  # blanking a shorter one would garble the text, and show what it was
_LONGEST_BRIEF = 300

_remembered: set[str] = set()


def remember_secrets(secrets: Iterable[str]) -> None:
    """Have `redacted` blank these from now on, in this process."""
    _remembered.update(secrets)


def without_password(uri: str) -> str:
    """Return `uri` without its password, whether that is in front of its host or among its options."""
    if password := urlsplit(uri).password:
        uri = uri.replace(f":{password}@", "@")
    address, _, query = uri.partition("?")
    options = [option for option in query.split("&") if not option.startswith("password=")]
    return f"{address}?{'&'.join(options)}" if any(options) else address


def without_credentials(uri: str) -> str:
    """Return `uri` without its password, and without the user name in front of its host."""
    uri = without_password(uri)
    netloc = urlsplit(uri).netloc
    return uri.replace(netloc, netloc.rpartition("@")[2], 1) if "@" in netloc else uri


def redacted(text: str) -> str:
    """Blank the known secrets, and the password of any URI. A library's message may quote whatever it was given."""
    secrets = _remembered | {os.environ.get(VARIABLES[name], "") for name in SECRETS}
    for secret in sorted(secrets, key=len, reverse=True):  # one may be a part of another
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    text = re.sub(r"(?<=[?&]password=)[^&\s]+", "***", text)
    return re.sub(r"://[^/\s:@]*:[^/\s]*@", "://***@", text)


def brief(error: BaseException) -> str:
    """Return the redacted first line of an error's message, or its kind if it has none."""
    lines = str(error).strip().splitlines()
    return redacted(lines[0])[:_LONGEST_BRIEF] if lines else type(error).__name__
