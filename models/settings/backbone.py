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
WHITENED = "whitened"
QUICK = "cifar10-quick"
FROM_SCRATCH = (SMALL, WHITENED, QUICK)
DEFAULT_PRETRAINED = "resnet18.a1_in1k"
LEAST_SIDE_FOR_PRETRAINED = 96
BACKBONE_FIELDS = ("backbone", "backbone_file", "backbone_side", "tuned_stages", "mirror", "class_token", "crops")

_SMALL_DINO = "vit_small_patch14_dinov2.lvd142m"
UPGRADES: tuple[Params, ...] = (
    {"backbone": _SMALL_DINO, "mirror": False, "backbone_side": 168},
    {"backbone": _SMALL_DINO, "mirror": False},
    {"backbone": _SMALL_DINO},
)
"""Ever better and dearer pins, for a job that names no backbone and has time for more than the default."""
GPU_UPGRADES: tuple[Params, ...] = ({"backbone": "vit_base_patch14_dinov2.lvd142m"},)
ECONOMIES: tuple[Params, ...] = (
    {"mirror": False},
    {"mirror": False, "backbone_side": 160},
    {"mirror": False, "backbone_side": 112},
    {"backbone": SMALL},
)
"""Ever cheaper pins, for when a pretrained backbone does not fit the budget. The last is for when none can be had."""
N_CORNERS = 4


@dataclass(frozen=True)
class View:
    """One way to show an image to a backbone."""

    is_mirrored: bool = False
    corner: int | None = None
    """The corner of which it is a close-up, counted row by row."""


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

    class_token: bool = False
    """Whether it is a transformer whose map gets one more row, each cell of which holds the class token."""
    crops: int = 0
    """How many close-ups of its corners each training image also gets features for."""

    @property
    def key(self) -> str:
        """The name under which its features are shared and its weights are saved."""
        fields = f"{self.name}|{self.side}|{self.tuned_stages}|{self.mirror}|{self.file}"
        if self.class_token or self.crops:  # stored models hold the keys of backbones without these
            fields += f"|{self.class_token}|{self.crops}"
        return hashlib.sha256(fields.encode()).hexdigest()[:12]

    @property
    def views(self) -> list[View]:
        """Those of each training image, in the order of their features. The first is the image as it is."""
        whole = [View(), View(is_mirrored=True)] if self.mirror else [View()]
        return whole + [View(self.mirror and corner in (1, 2), corner) for corner in range(self.crops)]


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
    class_token: bool = False
    """Whether a vision transformer gives its class token too, and its last normalisation is applied."""
    crops: int = 0
    """How many close-ups of each training image a pretrained network also sees, one for each corner."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "backbone_side")
        require_within(self, 0, 8, "tuned_stages")
        require_within(self, 0, N_CORNERS, "crops")

    def check_backbone(self) -> None:
        """Raise an `InputError` if weights are given for a network that is trained from scratch."""
        if self.backbone_file and self.frozen is None:
            raise InputError("backbone_file needs backbone to name the timm network that the weights are for.")

    @property
    def frozen(self) -> FrozenBackbone | None:
        """The frozen part of the pretrained network, or None for a network that is trained from scratch."""
        if self.backbone in FROM_SCRATCH:
            return None
        network = self.backbone, self.backbone_file, self.backbone_side, self.tuned_stages
        return FrozenBackbone(*network, self.mirror, self.class_token and is_transformer(self.backbone), self.crops)


def is_transformer(name: str) -> bool:
    """Tell from its name in timm whether a network is a plain vision transformer."""
    return name.startswith("vit_")


def small_widths(width: int, depth: int) -> list[int]:
    """Return the channels of each stage of the small network: twice the last's, up to four times the first's."""
    return [width * 2 ** min(stage, 2) for stage in range(depth)]


def whitened_channels(image_channels: int) -> int:
    """Count the outputs of the whitened network's first layer: a patch's strongest components, in both signs."""
    return 32 if image_channels > 1 else 16


def suits_pretrained(problem: Problem) -> bool:
    """Say whether the data is images large enough for a pretrained network."""
    return problem.image_shape is not None and min(problem.image_shape[1:]) >= LEAST_SIDE_FOR_PRETRAINED


def backbone_space(problem: Problem, from_scratch: tuple[str, ...] = (SMALL,)) -> Space:
    """Return the default ranges of the backbone and of its augmentation. Small images get one of `from_scratch`."""
    augment = likely_augmentation(problem)
    return {
        "backbone": Choice((DEFAULT_PRETRAINED,) if suits_pretrained(problem) else from_scratch),
        "mirror": Choice((augment == "shift_flip",)),
        "augment": Choice((augment, "none"), when={"backbone": FROM_SCRATCH}),
    }
