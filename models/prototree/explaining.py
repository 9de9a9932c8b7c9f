"""A ProtoTree that keeps the photos of its prototypes, and its explanation."""

import statistics
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from treetune.models.explanation import Card, Explanation, Picture, Vertex, class_lines
from treetune.models.layers import Shape
from treetune.models.learner import Lens
from treetune.models.prototree.regions import Region, find_region
from treetune.models.prototree.topology import Topology
from treetune.models.prototree.tree import ProtoTree

_BOX_NOTE = (
    "A box marks where a patch's likeness to its prototype is most sensitive to the pixels. "
    "The patch also sees beyond it, so the photo around the box is shown too."
)


class ShownProtoTree(ProtoTree):
    source_images: Tensor
    source_cells: Tensor
    input_shape: Shape

    def make_room(self, image_shape: Shape) -> None:
        """For saved sources to be loaded into."""
        n, (channels, height, width) = len(self.prototypes), image_shape
        self.keep_sources(torch.zeros(n, height, width, channels, dtype=torch.uint8), torch.zeros(n, dtype=torch.long))

    def keep_sources(self, images: Tensor, cells: Tensor) -> None:
        self.register_buffer("source_images", images)
        self.register_buffer("source_cells", cells)

    def structure(self) -> dict[str, Any]:
        return {**super().structure(), "input_shape": self.input_shape}


def explain(tree: ShownProtoTree, lens: Lens, labels: Sequence[str], image: Tensor | None) -> Explanation:
    regions: list[Region] = []

    def shown(caption: str, photo: Tensor, prototype: int, cell: Tensor) -> tuple[Picture, Region]:
        region = find_region(tree, lens, photo, prototype, int(cell))
        return Picture(caption, photo.numpy(), region.box), region

    def source(prototype: int) -> tuple[Picture, Region]:
        return shown("the prototype", tree.source_images[prototype], prototype, tree.source_cells[prototype])

    def leaf_card(leaf: int) -> Card:
        first, *others = class_lines(labels, tree.log_leaves()[leaf].exp().tolist())
        return Card(first, tuple(others))

    def vertex(part: Topology) -> Vertex:
        if isinstance(part, int):
            return Vertex(leaf_card(part))
        picture, region = source(part[0])
        regions.append(region)
        card = Card(f"Prototype {part[0]}", (), (picture,), _falls(region))
        return Vertex(card, (("present", vertex(part[2])), ("absent", vertex(part[1]))))

    if image is None:
        root = vertex(tree.topology)
        title = f"A ProtoTree of {len(tree.prototypes)} prototypes"
        how = "Each fork asks whether something like its patch, from a training photo, is anywhere in the image."
        return Explanation(title, (how, _BOX_NOTE, *_masking_note(regions)), root=root)

    with torch.no_grad():
        x = lens(image[None])
        closeness, cells = tree.nearest(x)
        presence, served = tree.log_turns(closeness)[1, 0].exp().tolist(), tree(x)[0].softmax(0).tolist()
    steps, part = [], tree.topology
    while not isinstance(part, int):
        prototype, is_present = part[0], presence[part[0]] > 0.5
        picture, region = shown("its best match here", image, prototype, cells[0, prototype])
        regions.append(region)
        lines = (
            f"Presence {presence[prototype]:.0%}",
            f"Masking the box lowers similarity by {region.fall:.2f}; a random box, by {region.random_fall:.2f}",
        )
        title = f"Prototype {prototype} is {'present' if is_present else 'absent'}"
        figures = (("presence", presence[prototype]), *_falls(region))
        steps.append(Card(title, lines, (source(prototype)[0], picture), figures))
        part = part[2] if is_present else part[1]
    leaf = leaf_card(part)
    steps.append(Card(f"Leaf: {leaf.title}", leaf.lines))
    agrees = served.index(max(served)) == int(tree.counts[part].argmax())
    verdict = "agrees" if agrees else "disagrees"
    mixing = f"The answer mixes all paths. The one shown takes the likelier turn at each fork, and {verdict} with it."
    return Explanation(", ".join(class_lines(labels, served)), (mixing, _BOX_NOTE), steps=tuple(steps))


def _falls(region: Region) -> tuple[tuple[str, float], ...]:
    return ("masked_fall", region.fall), ("random_fall", region.random_fall)


def _masking_note(regions: list[Region]) -> list[str]:
    if not regions:
        return []
    fall, by_chance = (statistics.mean(getattr(r, name) for r in regions) for name in ("fall", "random_fall"))
    return [f"Masking a box lowers its photo's similarity by {fall:.3f} on average; a random box, by {by_chance:.3f}."]
