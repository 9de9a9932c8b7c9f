"""What a cluster is asked to score, and the folder that takes the answers."""

import json
import tarfile
import uuid
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from treetune.inputs.dialect import Dialect
from treetune.inputs.errors import InputError
from treetune.models.answers.extras import Extras
from treetune.models.saved import SavedModel
from treetune.search.cluster.bulk.places import SHARING, Place

_DONE = "_SUCCESS"


@dataclass(frozen=True)
class Output:
    """A folder of answers. While it is being written it holds a mark, by which each node knows that it is the same."""

    place: Place
    mark: str = field(default_factory=lambda: f"_WRITING-{uuid.uuid4().hex}")

    def claim(self) -> None:
        """Make the folder and its mark, or refuse one that holds anything."""
        with self.place.being("written"):
            if self.place.sizes():
                raise InputError(f"{self.place.name} exists. A cluster writes its answers to a new or empty folder.")
            self.place.system.create_dir(self.place.path())
            self._touch(self.mark)

    def require_shared(self) -> None:
        """Refuse to go on if this machine would write to another folder of the same name."""
        with self.place.being("written"):
            if not self.place.holds(self.mark):
                raise InputError(f"A node of the cluster does not see the folder {self.place.name}. {SHARING}")

    def finish(self) -> None:
        """Mark the answers as whole, as Spark does."""
        with self.place.being("written"):
            self._touch(_DONE)
            self.place.system.delete_file(self.place.path(self.mark))

    def discard(self) -> None:
        """Empty the folder, if it is this one and is not whole."""
        with self.place.being("written"):
            if self.place.holds(self.mark):
                self.place.system.delete_dir_contents(self.place.path())

    def _touch(self, name: str) -> None:
        self.place.system.open_output_stream(self.place.path(name)).close()


@dataclass(frozen=True)
class ScoringOrder:
    """The arguments of `treetune predict`, but for the model."""

    data: Place
    output: Output
    dialect: Dialect
    inference: str | None
    extras: Extras

    def pack(self, saved: SavedModel, scratch: Path) -> Path:
        """Write this and the model as one file in `scratch`."""
        saved.write(scratch / "model")
        (scratch / "model" / "order.json").write_text(json.dumps(asdict(self)))
        with tarfile.open(scratch / "order.tar", "w") as tar:
            tar.add(scratch / "model", ".")
        return scratch / "order.tar"

    @classmethod
    def unpack(cls, packed: Path) -> tuple[Self, SavedModel]:
        """Read what `pack` wrote, by way of a folder beside it."""
        folder = packed.with_name("model")
        with tarfile.open(packed) as tar:
            tar.extractall(folder, filter="data")
        fields = json.loads((folder / "order.json").read_text())
        output = Output(Place(**fields["output"]["place"]), fields["output"]["mark"])
        reading = Dialect(**fields["dialect"]), fields["inference"], Extras(**fields["extras"])
        return cls(Place(**fields["data"]), output, *reading), SavedModel.read(folder)
