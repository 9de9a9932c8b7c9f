"""How a ProtoTree decides, shown by the photos of its prototypes."""

import statistics
from dataclasses import replace

import torch
from torch import Tensor, nn

from treetune.models.explanation import Card, Explanation, Picture, Vertex, counted
from treetune.models.prototree.evidence import Evidence
from treetune.models.prototree.regions import Region, find_region
from treetune.models.prototree.shown import ShownProtoTree
from treetune.models.prototree.topology import Topology, forks_of
from treetune.models.prototree.traffic import GreedyPathExplainer

_BOX_NOTE = (
    "A box marks where a patch's likeness to its prototype is most sensitive to the image. "
    "The patch also sees beyond it, so the photo around the box is shown too."
)
_CELLS_NOTE = "What is masked here is a box of the backbone's features. For parts that match, use the `readable` pick."
_EVIDENCE_NOTE = (
    "Here a patch pools a wide window of a pretrained network's features, and may see the whole photo. "
    "Two patches are alike when they are evidence for the same classes, even if they show different parts. "
    "The box is the one of nine whose masking removes the most of that evidence."
)


class ProtoTreeExplainer(GreedyPathExplainer[ShownProtoTree]):
    """The explainer that shows a training photo at each fork, and an image's greedy path."""

    _last_map: tuple[Tensor, Tensor] | None = None  # a photo, and what the backbone makes of it

    def whole(self) -> Explanation:
        regions = {prototype: self._source_region(prototype) for prototype, _, _ in forks_of(self.tree.topology)}
        how = "Each fork asks whether something like its patch, from a training photo, is anywhere in the image."
        if self.figures:
            how += f" Each edge has its share of {self.measured_rows}."
        notes = [how, *self._patch_notes()]
        if regions:
            notes.append(_masking_note(list(regions.values())))
        title = f"A ProtoTree of {counted(len(self.tree.prototypes), 'prototype')}"
        return Explanation(title, tuple(notes), self._vertex(self.tree.topology, regions))

    def one(self, row: Tensor) -> Explanation:
        with torch.no_grad():
            closeness, cells = self.tree.nearest(self.lens(row[None]))
            presence = self.tree.log_turns(closeness)[1, 0].exp().tolist()
        steps = []
        subtree = self.tree.topology
        while not isinstance(subtree, int):
            prototype, absent, present = subtree
            steps.append(self._turn_card(row, prototype, int(cells[0, prototype]), presence[prototype]))
            subtree = present if _is_present(presence[prototype]) else absent
        leaf = self.answer_card("", self._leaf_output(subtree))
        steps.append(replace(leaf, title=f"Leaf: {leaf.lines[0]}", lines=()))
        notes = ("The path takes the likelier turn at each fork.", *self._patch_notes())
        return Explanation("", notes, steps=tuple(steps))

    def _vertex(self, subtree: Topology, regions: dict[int, Region]) -> Vertex:
        """Draw a subtree. `regions` has each prototype's in its own photo."""
        traffic = self.traffic(subtree)
        if isinstance(subtree, int):
            return Vertex(self._leaf_card(subtree), (), traffic)
        prototype, absent, present = subtree
        region = regions[prototype]
        card = Card(f"Prototype {prototype}", (), (self._source_picture(prototype, region),), _fall_figures(region))
        edges = (("present", self._vertex(present, regions)), ("absent", self._vertex(absent, regions)))
        return Vertex(card, edges, traffic)

    def _turn_card(self, photo: Tensor, prototype: int, cell: int, presence: float) -> Card:
        """Show a prototype beside its nearest patch in `photo`, which is at `cell`."""
        if _is_present(presence):
            title = f"Prototype {prototype} is present"
            caption = "its best match here"
        else:
            title = f"Prototype {prototype} is absent"
            caption = "the closest here: no match"
        region = self._region(photo, prototype, cell)
        lines = (
            f"Presence {presence:.0%}",
            f"Masking the box changes similarity by {-region.fall:+.2f}",
            f"Masking a random box, by {-region.random_fall:+.2f}",
        )
        source = self._source_picture(prototype, self._source_region(prototype))
        match = Picture(caption, photo.numpy(), region.box)
        return Card(title, lines, (source, match), {"presence": presence, **_fall_figures(region)})

    def _leaf_card(self, leaf: int) -> Card:
        output = self._leaf_output(leaf)
        likeliest, *others = self.answer(output)
        figures = {"answer": dict(zip(self.target.output_names, output, strict=True))}
        return Card(likeliest, tuple(others), figures=figures)

    def _leaf_output(self, leaf: int) -> list[float]:
        return self.tree.log_leaves()[leaf].exp().tolist()

    def _source_region(self, prototype: int) -> Region:
        photo = self.tree.source_images[prototype]
        return self._region(photo, prototype, int(self.tree.source_cells[prototype]))

    def _region(self, photo: Tensor, prototype: int, cell: int) -> Region:
        """Find a region by its pixels or, where each try would take a pass of a backbone, by that one's cells."""
        backbone = self.model.backbone
        if backbone is None:
            return find_region(self.tree, self.lens, photo, prototype, cell)
        extractor, encoder = self.lens.children()
        if self._last_map is None or self._last_map[0] is not photo:
            with torch.no_grad():
                self._last_map = photo, extractor(photo[None])[0]
        cells = self._last_map[1][:-1] if backbone.class_token else self._last_map[1]
        lens = nn.Sequential(nn.ZeroPad3d((0, 0, 0, 0, 0, backbone.class_token)), encoder)  # the token is not read
        region = find_region(self.tree, lens, cells, prototype, cell, noise=0.0)
        scales = [photo.shape[axis] / cells.shape[axis] for axis in (0, 1, 0, 1)]
        top, left, bottom, right = (round(edge * scale) for edge, scale in zip(region.box, scales, strict=True))
        return replace(region, box=(top, left, bottom, right))

    def _source_picture(self, prototype: int, region: Region) -> Picture:
        return Picture("the prototype", self.tree.source_images[prototype].numpy(), region.box)

    def _patch_notes(self) -> list[str]:
        notes = [_BOX_NOTE, *([_CELLS_NOTE] if self.model.backbone else [])]
        return [*notes, _EVIDENCE_NOTE] if isinstance(self.tree.features.add_on, Evidence) else notes


def _is_present(presence: float) -> bool:
    return presence > 0.5


def _fall_figures(region: Region) -> dict[str, float]:
    return {"masked_fall": region.fall, "random_fall": region.random_fall}


def _masking_note(regions: list[Region]) -> str:
    fall = statistics.mean(region.fall for region in regions)
    by_chance = statistics.mean(region.random_fall for region in regions)
    note = f"Masking a box lowers its photo's similarity by {fall:.3f} on average; a random box, by {by_chance:.3f}."
    if fall > by_chance:
        return note
    return f"{note} So these boxes say no more than chance: look at the whole photos."
