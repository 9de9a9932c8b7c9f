"""What is stored about a job and its trials."""

import json
import math
import uuid
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, Field, computed_field, model_validator

from treetune.inputs.problem import InputKind
from treetune.models.registry import FAMILIES, family_of
from treetune.search.job.spec import JobSpec
from treetune.search.job.sweep import SweepDesign, SweepEntry
from treetune.search.job.warnings import JobWarning, WarningKind

if TYPE_CHECKING:
    from treetune.models.answers.decision import Decision

TrialState = Literal["complete", "pruned", "failed"]
JobState = Literal["queued", "running", "finished", "cancelled", "interrupted", "failed"]

JOB_FORMAT_VERSION = 2
ENSEMBLE = "ensemble"
"""The `family` of a pick that is the mean of several models."""
GUESSING = "is no better than guessing"
"""What messages say of a model that does not clearly beat the constant baseline."""


class BackboneCost(BaseModel):
    """A frozen backbone's size, and what one image takes of it on one core."""

    params: int
    seconds_per_image: float
    bytes_per_image: int
    in_bfloat16: bool = False
    """Whether the training images' features are computed so, since only then do they fit the budget."""


class TrialRecord(BaseModel):
    """A trial that has ended: its config, its scores and its size."""

    number: int
    family: str
    """As users name it."""
    config: dict[str, Any]
    state: TrialState
    started: float
    seconds: float
    reason: str | None = None
    worker: str | None = None
    gpus: float = 0.0
    error: float | None = None
    """On validation rows; for a pruned trial, when it was stopped."""
    scores: dict[str, float] = {}
    params: int = 0
    fold_sizes: list[tuple[int, int]] = []
    """The parameters and leaves of each fold's model; they differ where training grows the tree."""
    refit_size: tuple[int, int] | None = None
    """The same of the model that it fitted on all rows, if it did."""
    frozen_params: dict[str, int] = {}
    latency_ms: float = 0.0
    seconds_per_row: float = 0.0
    """To predict with the models of all folds."""
    metrics: dict[str, float] = {}
    notes: list[str] = []

    @property
    def own_size(self) -> tuple[int, int]:
        """The parameters and leaves of the one model that stands for a complete trial."""
        return self.refit_size or self.fold_sizes[0]

    @cached_property
    def registered_family(self) -> str:
        """The name in the registry, which for a form of another family is not `family`."""
        return family_of(self.family, self.config).name

    @property
    def own_pick(self) -> str | None:
        """The pick that only this trial's family competes for, if it declares one."""
        pick = FAMILIES[self.registered_family].pick
        return pick.name if pick else None

    @property
    def title(self) -> str:
        """Its family, its number and its shape."""
        family = FAMILIES[self.registered_family]
        figures = self.metrics | ({"leaves": self.own_size[1]} if self.fold_sizes else {})
        shape = family.shape(family.configure(self.config), figures)
        return f"{self.family}-{self.number}: {shape}" if shape else f"{self.family}-{self.number}"

    @property
    def rank(self) -> tuple[float, float, int]:
        """The key that sorts the best trial first. Accuracy often ties, and then log loss decides."""
        error = math.inf if self.error is None else self.error
        return error, self.scores.get("log_loss", 0.0), self.params


def total_size(records: Sequence[TrialRecord], all_folds: bool) -> tuple[int, int]:
    """Count the parameters and leaves of these trials as one model, which holds each frozen backbone once."""
    sizes = [size for record in records for size in (record.fold_sizes if all_folds else [record.own_size])]
    frozen = {key: params for record in records for key, params in record.frozen_params.items()}
    n_params = sum(params for params, _ in sizes) + sum(frozen.values())
    return n_params, sum(leaves for _, leaves in sizes)


class TrialCounts(BaseModel):
    """How many trials ended in each state."""

    complete: int = 0
    pruned: int = 0
    failed: int = 0


class DataSummary(BaseModel):
    """How the data was read. It is empty until then."""

    rows: int = 0
    task: str = ""
    columns: dict[str, str] = {}
    readings: dict[str, str] = {}
    """For the columns where there is more to say than the kind."""
    image_shape: tuple[int, int, int] | None = None
    targets: list[str] = []
    classes: int | None = None
    positive: str | None = None
    """Of two classes."""
    folds: int = 0

    @property
    def input_kind(self) -> InputKind:
        """Whether the data is a table or images."""
        return "image" if self.image_shape else "table"


class MonotoneSummary(BaseModel):
    """What every pick guarantees about the monotone columns, and which forms were searched for it."""

    columns: dict[str, str]
    """`up` or `down`, by column."""
    positive: str | None = None
    """Of two classes, the one whose probability the directions are about."""
    searched: list[str]
    left_out: list[str]
    """The families that suit the data, and in their plain form cannot guarantee it."""
    text: str
    """All of this in words."""


class Scores(BaseModel):
    """A model's errors and accuracies. Those that were not measured are None."""

    val_error: float
    val_accuracy: float | None = None
    val_oracle_accuracy: float | None = None
    test_error: float | None = None
    test_accuracy: float | None = None
    test_oracle_accuracy: float | None = None


class Pick(Scores):
    """A model that the search offers, with the trials that it is made of."""

    model_uri: str
    family: str
    params: int
    leaves: int
    latency_ms: float = 0.0
    trials: list[int]
    shares: list[float] = []
    """Each trial's weight."""
    refitted: bool = False
    """Whether it, or a part of an ensemble, was fitted on all rows, so that its validation scores are an estimate."""
    refits: int = 0
    """How many of an ensemble's models were, beside those of its trials' folds."""
    beats_guessing: bool | None = None
    """Whether it is clearly better than the constant baseline, if that was judged."""
    terms: int | None = None
    """Of an additive model."""
    cells: int | None = None
    """The numbers that an additive model prints."""
    threshold: float | None = None
    """The least probability at which its label is the positive class, if one was chosen."""
    class_weights: list[float] | None = None
    """Of more than two classes: what each probability is multiplied by before the highest is taken."""
    notes: list[str] = []

    @property
    def shares_by_trial(self) -> dict[int, float]:
        """Each trial's weight, by its number."""
        return dict(zip(self.trials, self.shares or [1.0], strict=True))

    def decision(self, positive: int) -> "Decision":
        """Return the rule that gives its labels, where `positive` is the index of the positive class."""
        from treetune.models.answers.decision import Decision  # it imports numpy, which a list of jobs does without

        return Decision(self.threshold, positive, tuple(self.class_weights or ()))


class JobRecord(BaseModel):
    """What a job was asked to do, and on which data. Once that is read, only its limits may change."""

    format_version: int = JOB_FORMAT_VERSION
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    """A name may be used again after `delete`, and on other machines. This never is."""
    treetune_version: str
    spec: JobSpec
    started: float
    tracking_uri: str
    data_digest: str = ""
    """Empty until the data is read, which for a URI is left to the cluster."""
    split_digest: str = ""
    data_schema: dict[str, Any] = {}
    backbones: dict[str, BackboneCost] = {}
    uploads: dict[str, str] = {}
    """On a cluster: the digests of the job's large files, by their paths in its folder."""
    uses_home_store: bool | None = None
    """Whether `tracking_uri` was the store of its own home, and so moves with that. An earlier release did not say."""
    user: str = ""
    """The login of whoever started it."""
    earlier_picks: dict[str, Pick] = {}
    """Those that it had when it was given more time or trials. Each stays unless a new one validates better."""

    @model_validator(mode="after")
    def _keep_presets_as_they_were(self) -> "JobRecord":
        for name, family in FAMILIES.items() if self.format_version == 1 else ():
            earlier = family.presets_of_version_1.get(str(self.spec.set.get(f"{name}.preset")), {})
            pins = {f"{name}.{key}": value for key, value in earlier.items() if f"{name}.{key}" not in self.spec.space}
            self.spec = self.spec.model_copy(update={"set": pins | self.spec.set})
        return self

    @staticmethod
    def format_version_of(text: bytes) -> int:
        """Read the version alone, since a newer record need not fit these fields."""
        return int(json.loads(text)["format_version"])


class FamilyStanding(BaseModel):
    """A family's count of trials, and its best so far."""

    trials: int = 0
    best_trial: int | None = None
    val_error: float | None = None
    params: int | None = None


class JobSummary(BaseModel):
    """A job's live progress and, at the end, its result."""

    job: str
    state: JobState = "queued"
    run_id: str | None = None
    tracking_uri: str
    seconds: float = 0.0
    """Charged to the budget: time in a queue, or between a crash and `resume`, is not."""
    budget: float | None
    metric: str = ""
    cost_ratio: float | None = None
    is_partly_deleted: bool = False
    refit_of: str | None = None
    """The model whose architecture the job trains, if it is a refit."""
    trials: TrialCounts = TrialCounts()
    running: int = 0
    activity: str | None = None
    """What a job that has no trial yet is doing, and how far it has come."""
    data: DataSummary = DataSummary()
    monotone: MonotoneSummary | None = None
    families: dict[str, FamilyStanding] = {}
    picks: dict[str, Pick] = {}
    baselines: dict[str, Scores] = {}
    fronts: dict[str, list[int]] = {}
    """The trials that no other beats in both error and a cost, by that cost."""
    sweep: list[SweepEntry] | None = None
    """One for each swept value, in the order given."""
    sweep_design: SweepDesign | None = None
    promoted: str | None = None
    """Where `promote_as` put the best pick."""
    in_mlflow: bool = False
    """Whether MLflow holds all of the job, as it ended."""
    warning_details: list[JobWarning] = []
    error: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _give_stored_warnings_a_kind(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and "warning_details" not in fields:
            return fields | {"warning_details": list(map(JobWarning.from_stored_text, fields.get("warnings", [])))}
        return fields

    @computed_field  # type: ignore[prop-decorator]
    @property
    def warnings(self) -> list[str]:
        """The texts of `warning_details`."""
        return [warning.text for warning in self.warning_details]

    def __iter__(self) -> Generator[tuple[str, Any], None, None]:
        """Yield the fields and `warnings`, so that `dict(summary)` has every key of the JSON."""
        yield from super().__iter__()
        yield "warnings", self.warnings

    def is_guessing(self, scores: Scores) -> bool:
        """Say whether one of the job's models is no better than a constant. Without a verdict, the errors decide."""
        if isinstance(scores, Pick) and scores.beats_guessing is not None:
            return not scores.beats_guessing
        return "constant" in self.baselines and scores.val_error >= self.baselines["constant"].val_error

    def replace_warnings(self, kind: WarningKind, texts: Iterable[str] = ()) -> None:
        """Make `texts` the warnings of this kind, so that a resumed job drops what no longer holds."""
        others = [warning for warning in self.warning_details if warning.kind != kind]
        self.warning_details = others + [JobWarning(kind=kind, text=text) for text in texts]

    def as_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints. Scores that were not measured are left out."""
        sweep = {"sweep": [entry.as_dict() for entry in self.sweep]} if self.sweep else {}
        return {"run_id": None, **self.model_dump(mode="json", exclude_none=True), **sweep}


Watcher = Callable[[JobSummary], None]
"""Called with each new summary while a command follows a job."""
