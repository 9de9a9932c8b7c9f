"""What a job tells its user without failing."""

import re
from typing import Literal

from pydantic import BaseModel, ConfigDict

WarningKind = Literal[
    "input", "gpus", "picks", "sweep", "quality", "classes", "families", "baselines", "report", "tracking"
]
"""What a warning is about: `input` the data and the settings, `gpus` the machine. The others arise as a job ends."""

# Summaries that treetune 0.1 stored hold the texts alone, and these are how they begin.
_KINDS_OF_STORED_TEXTS: dict[WarningKind, str] = {
    "picks": "No readable tree",
    "baselines": r"The \w+ baseline ",
    "report": r"report\.html could not",
    "tracking": "MLflow at ",
}


class JobWarning(BaseModel):
    """A message for the user, with a kind for programs to go by."""

    model_config = ConfigDict(frozen=True)

    kind: WarningKind
    text: str

    @staticmethod
    def from_stored_text(text: str) -> "JobWarning":
        """Give a kind to a warning that was stored without one."""
        for kind, beginning in _KINDS_OF_STORED_TEXTS.items():
            if re.match(beginning, text):
                return JobWarning(kind=kind, text=text)
        return JobWarning(kind="input", text=text)
