"""The weights and validation predictions of complete trials."""

import json
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from treetune.inputs.preparing.prepared import Samples
from treetune.inputs.problem import Problem
from treetune.inputs.profiles.profile import Profile
from treetune.inputs.schema import Schema
from treetune.models.answers.likeness import Likeness
from treetune.models.metrics import Array
from treetune.models.saved import SavedModel
from treetune.search.system.workspace import JobFolder
from treetune.workers.messages import Refit, TrialResult
from treetune.workers.predictions import Predictions, blend, read_predictions, write_predictions

_REFIT = "refit"
_SIZE = "size.json"
_SHARE_OF_A_REFIT = 0.5


def store_trial(folder: Path, result: TrialResult, schema: Schema, problem: Problem, profile: Profile) -> None:
    """Write a trial's models and validation predictions to `folder`, which appears whole or not at all."""
    n_folds = len(result.members)
    with _drafting(folder) as draft:
        saved = SavedModel(
            schema, problem, result.members, (1 / n_folds,) * n_folds, decision=result.decision, profile=profile
        )
        saved.write(draft)
        if result.refit:
            replace(saved, members=(result.refit.member,), shares=(1.0,)).write(draft / _REFIT)
        write_predictions(draft, result.predictions)


@contextmanager
def _drafting(folder: Path) -> Iterator[Path]:
    """Yield a path that becomes `folder` if the block ends well."""
    draft = folder.with_name(f".{folder.name}")
    try:
        yield draft
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def read_samples(folder: JobFolder) -> Samples:
    """Return the raw examples that every trial of the job has stored its answers to."""
    return dict(json.loads(folder.samples.read_text()))


@dataclass(frozen=True)
class StoredTrials:
    """The complete trials in a job's folder."""

    job: JobFolder

    def numbers(self) -> list[int]:
        """List their numbers, in order."""
        return sorted(int(path.name) for path in self.job.trial(0).parent.glob("[0-9]*"))

    def predictions(self, number: int) -> Predictions:
        """Return a trial's predictions for the validation rows."""
        return read_predictions(self.job.trial(number))

    def blended_predictions(self, shares: Mapping[int, float]) -> Array:
        """Return the weighted mean of some trials' predictions, given each trial's weight by its number."""
        return blend((share, self.predictions(number)) for number, share in shares.items())

    def one_model(self, number: int) -> SavedModel:
        """Return the model that a trial fitted on all rows, or else that of its first fold."""
        folder = self.job.trial(number)
        saved = SavedModel.read(folder / _REFIT if (folder / _REFIT).exists() else folder)
        return self._with_backbones(replace(saved, members=saved.members[:1], shares=(1.0,)))

    def store_refit(self, number: int, refit: Refit) -> None:
        """Write the model that repeats a trial on all rows. It is not archived: a resumed job can make it again."""
        folds = SavedModel.read(self.job.trial(number))
        with _drafting(self.job.refit(number)) as draft:
            replace(folds, members=(refit.member,), shares=(1.0,)).write(draft)
            (draft / _SIZE).write_text(json.dumps(refit.size))

    def refit_sizes(self) -> dict[int, tuple[int, int]]:
        """Return the parameters and leaves of each stored refit, by its trial's number."""
        files = self.job.refit(0).parent.glob(f"[0-9]*/{_SIZE}")
        return {int(file.parent.name): tuple(json.loads(file.read_text())) for file in files}

    def refit(self, number: int) -> SavedModel:
        """Return a trial's stored refit."""
        return self._with_backbones(SavedModel.read(self.job.refit(number)))

    def ensemble(self, shares: Mapping[int, float], refitted: Collection[int] = ()) -> SavedModel:
        """Join every fold of some trials.

        Args:
            shares: Each trial's weight, by its number.
            refitted: Those of them whose stored refit takes half of that weight.
        """
        trials = []
        for number, share in shares.items():
            refit_share = _SHARE_OF_A_REFIT * share if number in refitted else 0.0
            trials.append((SavedModel.read(self.job.trial(number)), share - refit_share))
            if refit_share:
                trials.append((SavedModel.read(self.job.refit(number)), refit_share))
        joined = replace(
            trials[0][0],
            members=tuple(member for saved, _ in trials for member in saved.members),
            shares=tuple(share * part for saved, share in trials for part in saved.shares),
        )
        return self._with_backbones(joined)

    def _with_backbones(self, saved: SavedModel) -> SavedModel:
        """Add the weights and the likeness of the members' backbones, of which the job keeps one copy."""
        keys = sorted({member.backbone for member in saved.members if member.backbone})
        files = {key: self.job.likeness(key) for key in keys}
        likeness = {key: Likeness(**json.loads(file.read_text())) for key, file in files.items() if file.exists()}
        return replace(saved, backbones={key: self.job.backbone(key).read_bytes() for key in keys}, likeness=likeness)
