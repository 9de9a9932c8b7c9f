"""What the user's process tells a local coordinator, over its standard input."""

import json
from dataclasses import asdict, dataclass

from treetune.search.system.addresses import Cluster


@dataclass(frozen=True)
class Assignment:
    """The job to run. Its secrets travel here since Ray's daemons and workers would inherit an environment."""

    folder: str
    token: str
    """Of the job's lease."""
    clock_start: float
    """The time from which the budget counts."""
    cluster: Cluster

    def as_line(self) -> bytes:
        """Return one line of JSON, with its end."""
        return json.dumps(asdict(self)).encode() + b"\n"

    @staticmethod
    def from_line(line: bytes) -> "Assignment":
        """Read what `as_line` wrote."""
        fields = json.loads(line)
        return Assignment(**fields | {"cluster": Cluster(**fields["cluster"])})
