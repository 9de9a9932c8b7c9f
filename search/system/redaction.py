"""Keeping passwords and tokens out of what is shown, logged or stored."""

import os
import re
from urllib.parse import urlsplit

_SECRET_VARIABLES = ("RAY_AUTH_TOKEN", "TREETUNE_REDIS_PASSWORD", "MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")
_SHORTEST_SECRET = 6  # blanking a shorter one would garble the text, and show what it was


def without_credentials(uri: str) -> str:
    netloc = urlsplit(uri).netloc
    return uri.replace(netloc, netloc.rpartition("@")[2], 1) if "@" in netloc else uri


def redacted(text: str) -> str:
    """For a library's message, which may quote whatever it was given."""
    for variable in _SECRET_VARIABLES:
        if len(secret := os.environ.get(variable, "")) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return re.sub(r"://[^/\s:@]*:[^/\s]*@", "://***@", text)


def brief(error: BaseException) -> str:
    return redacted(str(error).strip().splitlines()[0])[:300] if str(error).strip() else type(error).__name__
