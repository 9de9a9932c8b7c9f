"""Which network turns images into feature maps. Imports no torch."""

import hashlib
from dataclasses import dataclass

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.models.settings.checks import require_positive, require_within
from treetune.models.settings.config import ImageConfig
from treetune.models.settings.default_spaces import likely_augmentation
from treetune.models.settings.space import Choice, Params, Space

SMALL = "small"
QUICK = "cifar10-quick"
DEFAULT_PRETRAINED = "resnet18.a1_in1k"
LEAST_SIDE_FOR_PRETRAINED = 96
BACKBONE_FIELDS = ("backbone", "backbone_file", "backbone_side", "tuned_stages", "mirror")

ECONOMIES: tuple[Params, ...] = (
    {"mirror": False},
    {"mirror": False, "backbone_side": 160},
    {"mirror": False, "backbone_side": 112},
    {"backbone": SMALL},
)
"""Ever cheaper pins, for when a pretrained backbone cannot be had or does not fit the budget."""


@dataclass(frozen=True)
class FrozenBackbone:
    """The part of a pretrained network that no trial trains, so that its features are computed once a job."""

    name: str
    """The network's name in timm."""
    file: str
    """Its weights, or "" to download them."""
    side: int
    """Images are resized to a square of this many pixels a side."""
    tuned_stages: int
    """The final stages that are left out, for trials to train."""
    mirror: bool
    """Whether training images get a second, mirrored set of features."""

    @property
    def key(self) -> str:
        """The name under which its features are shared and its weights are saved."""
        fields = f"{self.name}|{self.side}|{self.tuned_stages}|{self.mirror}|{self.file}"
        return hashlib.sha256(fields.encode()).hexdigest()[:12]


@dataclass(frozen=True, kw_only=True)
class BackboneConfig(ImageConfig):
    """The settings of a family that puts a tree on a convolutional network, pretrained or not."""

    backbone: str = SMALL
    """A network that is trained from scratch, or the name of a pretrained one in timm."""
    backbone_file: str = ""
    """The pretrained weights, in place of a download."""
    backbone_side: int = 224
    """A pretrained network sees squares of this many pixels a side."""
    tuned_stages: int = 0
    """How many of a pretrained network's final stages are trained."""
    mirror: bool = True
    """Whether a pretrained network also sees each training image mirrored."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "backbone_side")
        require_within(self, 0, 8, "tuned_stages")

    def check_backbone(self) -> None:
        """Raise an `InputError` if weights are given for a network that is trained from scratch."""
        if self.backbone_file and self.frozen is None:
            raise InputError("backbone_file needs backbone to name the timm network that the weights are for.")

    @property
    def frozen(self) -> FrozenBackbone | None:
        """The frozen part of the pretrained network, or None for a network that is trained from scratch."""
        if self.backbone in (SMALL, QUICK):
            return None
        return FrozenBackbone(self.backbone, self.backbone_file, self.backbone_side, self.tuned_stages, self.mirror)


def small_widths(width: int, depth: int) -> list[int]:
    """Return the channels of each stage of the small network: twice the last's, up to four times the first's."""
    return [width * 2 ** min(stage, 2) for stage in range(depth)]


def suits_pretrained(problem: Problem) -> bool:
    """Say whether the data is images large enough for a pretrained network."""
    return problem.image_shape is not None and min(problem.image_shape[1:]) >= LEAST_SIDE_FOR_PRETRAINED


def backbone_space(problem: Problem) -> Space:
    """Return the default ranges of the backbone and of the augmentation that goes with it."""
    augment = likely_augmentation(problem)
    return {
        "backbone": Choice((DEFAULT_PRETRAINED if suits_pretrained(problem) else SMALL,)),
        "mirror": Choice((augment == "shift_flip",)),
        "augment": Choice((augment, "none"), when={"backbone": (SMALL, QUICK)}),
    }
