"""Which network turns images into feature maps. Imports no torch."""

import hashlib
from dataclasses import dataclass

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.models.settings.config import ImageConfig, likely_augmentation, require_positive, require_within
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


@dataclass(frozen=True)
class FrozenBackbone:
    """The part of a pretrained network that no trial trains, so that its features are computed once a job."""

    name: str
    file: str
    side: int
    tuned_stages: int
    """The final stages that are left out, for trials to train."""
    mirror: bool
    """Whether training images get a second, mirrored set of features."""

    @property
    def key(self) -> str:
        return hashlib.sha256(
            f"{self.name}|{self.side}|{self.tuned_stages}|{self.mirror}|{self.file}".encode()
        ).hexdigest()[:12]


@dataclass(frozen=True, kw_only=True)
class BackboneConfig(ImageConfig):
    backbone: str = SMALL
    """A network that is trained from scratch, or the name of a pretrained one in timm."""
    backbone_file: str = ""
    """The pretrained weights, in place of a download."""
    backbone_side: int = 224
    tuned_stages: int = 0
    mirror: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "backbone_side")
        require_within(self, 0, 8, "tuned_stages")

    def check_backbone(self) -> None:
        if self.backbone_file and self.frozen is None:
            raise InputError("backbone_file needs backbone to name the timm network that the weights are for.")

    @property
    def frozen(self) -> FrozenBackbone | None:
        if self.backbone in (SMALL, QUICK):
            return None
        return FrozenBackbone(self.backbone, self.backbone_file, self.backbone_side, self.tuned_stages, self.mirror)


def small_widths(width: int, depth: int) -> list[int]:
    """Each stage of the small network is twice as wide as the last, up to four times the first."""
    return [width << min(stage, 2) for stage in range(depth)]


def suits_pretrained(problem: Problem) -> bool:
    return problem.image_shape is not None and min(problem.image_shape[1:]) >= LEAST_SIDE_FOR_PRETRAINED


def backbone_space(problem: Problem) -> Space:
    augment = likely_augmentation(problem)
    return {
        "backbone": Choice((DEFAULT_PRETRAINED if suits_pretrained(problem) else SMALL,)),
        "mirror": Choice((augment == "shift_flip",)),
        "augment": Choice((augment, "none"), when={"backbone": (SMALL, QUICK)}),
    }
