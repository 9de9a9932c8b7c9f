"""What a family may know about the data before it sees any rows."""

from dataclasses import dataclass
from typing import Any, Literal, Self

Task = Literal["classification", "regression"]
InputKind = Literal["table", "image"]


@dataclass(frozen=True)
class Feature:
    """One column of the input matrix: a number or, if `n_categories` is positive, a category's code."""

    name: str
    n_categories: int = 0
    has_missing: bool = False
    relevance: float = 0.0
    """The share of the target's variance that this column explains alone, on training rows."""
    monotone: int = 0
    """1 if a higher value must never lower the answer, -1 if it must never raise it, and otherwise 0."""
    holds_codes: bool = False
    """Whether it is the category that says which declared code, if any, stood in a gap of the column before it."""


@dataclass(frozen=True)
class Text:
    """The words of one of the table's columns. The input matrix holds them after all features, one code in each slot.

    Args:
        feature: The place of that column's own feature: a category, or a text's length.
        first_slot: The place in the input matrix of its first slot.
        n_slots: How many slots it has. Those that a cell does not fill are NaN.
        n_words: The size of its vocabulary, in which the commonest word has the code 0.
    """

    feature: int
    first_slot: int
    n_slots: int
    n_words: int

    @property
    def slots(self) -> slice:
        """Its columns of the input matrix."""
        return slice(self.first_slot, self.first_slot + self.n_slots)

    @property
    def places(self) -> range:
        """The same, one by one."""
        return range(self.first_slot, self.first_slot + self.n_slots)


@dataclass(frozen=True)
class TargetShape:
    """How the values of one target of a regression lie."""

    skew: float
    """The third standardised moment: 0 if they are symmetric, and positive for a long tail of high values."""
    has_negatives: bool
    has_zeros: bool


@dataclass(frozen=True)
class Problem:
    """The task, and the shape of the inputs and outputs."""

    task: Task
    outputs: tuple[str, ...]
    """The names of the classes, or of the targets."""
    n_rows: int
    features: tuple[Feature, ...] = ()
    image_shape: tuple[int, int, int] | None = None
    """Channels, height and width."""
    texts: tuple[Text, ...] = ()
    target_shapes: tuple[TargetShape, ...] = ()
    """One for each target of a regression. A model or a job of an earlier release has none."""
    positive: int = 1
    """Of two classes, the index of the one that F1, a cost and a threshold are about."""
    target_scales: tuple[float, ...] = ()
    """What brings each target to the user's units, if any is too large or too small to be held in those."""
    has_gpu: bool = False
    """Whether the job's trials get one, on which larger batches and models cost little more."""

    @property
    def n_outputs(self) -> int:
        """The number of classes, or of targets."""
        return len(self.outputs)

    @property
    def skew(self) -> float:
        """The skew of the most skewed target, with its sign. It is 0 for classes."""
        return max((shape.skew for shape in self.target_shapes), key=abs, default=0.0)

    @property
    def never_negative(self) -> tuple[bool, ...]:
        """For each output, whether it is a target without negative values, whose answers are held at 0 or above."""
        return tuple(not shape.has_negatives for shape in self.target_shapes) or (False,) * self.n_outputs

    @property
    def is_constrained(self) -> bool:
        """Whether any column is monotone."""
        return any(feature.monotone for feature in self.features)

    def places_with(self, feature: int) -> list[int]:
        """List the columns of the input matrix that one feature's cell fills: its own, its codes' and its words'."""
        places = [feature]
        if any(following.holds_codes for following in self.features[feature + 1 : feature + 2]):
            places.append(feature + 1)
        for text in self.texts:
            if text.feature == feature:
                places += text.places
        return places

    @property
    def input_kind(self) -> InputKind:
        """Whether the inputs are a table or images."""
        return "table" if self.image_shape is None else "image"

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """Rebuild a problem from its fields as JSON gives them back."""
        shape = fields["image_shape"]
        features = tuple(Feature(**feature) for feature in fields["features"])
        texts = tuple(Text(**text) for text in fields.get("texts", ()))
        image_shape = tuple(shape) if shape else None
        shapes = tuple(TargetShape(**target) for target in fields.get("target_shapes", ()))
        positive = fields.get("positive", 1)
        outputs = tuple(fields["outputs"])
        scales = tuple(fields.get("target_scales", ()))
        later = shapes, positive, scales, fields.get("has_gpu", False)
        return cls(fields["task"], outputs, fields["n_rows"], features, image_shape, texts, *later)
