"""A ProtoTree that keeps the photos of its prototypes, and its explanation."""

import statistics
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.models.base.explainer import Explainer, encoded_chunks
from treetune.models.explanation import Card, Explanation, Picture, Vertex, counted
from treetune.models.model import Model
from treetune.models.prototree.evidence import Evidence
from treetune.models.prototree.regions import Region, find_region
from treetune.models.prototree.topology import Topology, leaves_of
from treetune.models.prototree.tree import ProtoTree
from treetune.models.vision.layers import Shape

_BOX_NOTE = (
    "A box marks where a patch's likeness to its prototype is most sensitive to the pixels. "
    "The patch also sees beyond it, so the photo around the box is shown too."
)
_EVIDENCE_NOTE = (
    "Here a patch pools a wide window of a pretrained network's features, and may see the whole photo. "
    "Two patches are alike when they are evidence for the same classes, even if they show different parts. "
    "The box is the one of nine whose masking removes the most of that evidence."
)


class ShownProtoTree(ProtoTree):
    source_images: Tensor
    source_cells: Tensor
    input_shape: Shape
    n_groups: int

    def make_room(self, image_shape: Shape) -> None:
        """For saved sources to be loaded into."""
        n, (channels, height, width) = len(self.prototypes), image_shape
        self.keep_sources(torch.zeros(n, height, width, channels, dtype=torch.uint8), torch.zeros(n, dtype=torch.long))

    def keep_sources(self, images: Tensor, cells: Tensor) -> None:
        self.register_buffer("source_images", images)
        self.register_buffer("source_cells", cells)

    def structure(self) -> dict[str, Any]:
        return {**super().structure(), "input_shape": self.input_shape, "n_groups": self.n_groups}


class ProtoTreeExplainer(Explainer[ShownProtoTree]):
    drawn_inference = "greedy"

    @staticmethod
    @torch.no_grad()
    def measure(model: Model, problem: Problem, rows: Examples) -> dict[str, Any]:
        tree = model.tree
        assert isinstance(tree, ProtoTree)
        leaves = torch.cat([tree.chosen_leaves(x) for x in encoded_chunks(model, rows.x)])
        return {"leaf_rows": leaves.bincount(minlength=tree.n_leaves).tolist()}

    def whole(self) -> Explanation:
        regions: list[Region] = []

        def vertex(part: Topology) -> Vertex:
            rows = self.figures.get("leaf_rows")
            traffic = sum(rows[leaf] for leaf in leaves_of(part)) / sum(rows) if rows else None
            if isinstance(part, int):
                output = self._leaf_output(part)
                first, *others = self.answer(output)
                figures = {"answer": dict(zip(self.target.output_names, output, strict=True))}
                return Vertex(Card(first, tuple(others), (), figures), (), traffic)
            picture, region = self._source(part[0])
            regions.append(region)
            card = Card(f"Prototype {part[0]}", (), (picture,), _falls(region))
            return Vertex(card, (("present", vertex(part[2])), ("absent", vertex(part[1]))), traffic)

        root = vertex(self.tree.topology)
        how = "Each fork asks whether something like its patch, from a training photo, is anywhere in the image."
        shares = [f"Each edge has its share of {self.measured_rows}."] if self.figures else []
        title = f"A ProtoTree of {counted(len(self.tree.prototypes), 'prototype')}"
        return Explanation(title, (" ".join([how, *shares]), *self._patch_notes(), *_masking_note(regions)), root)

    def one(self, row: Tensor) -> Explanation:
        with torch.no_grad():
            closeness, cells = self.tree.nearest(self.lens(row[None]))
            presence = self.tree.log_turns(closeness)[1, 0].exp().tolist()
        steps, part = [], self.tree.topology
        while not isinstance(part, int):
            prototype, is_present = part[0], presence[part[0]] > 0.5
            caption = "its best match here" if is_present else "the closest here: no match"
            picture, region = self._shown(caption, row, prototype, cells[0, prototype])
            lines = (
                f"Presence {presence[prototype]:.0%}",
                f"Masking the box changes similarity by {-region.fall:+.2f}",
                f"Masking a random box, by {-region.random_fall:+.2f}",
            )
            title = f"Prototype {prototype} is {'present' if is_present else 'absent'}"
            figures = {"presence": presence[prototype], **_falls(region)}
            steps.append(Card(title, lines, (self._source(prototype)[0], picture), figures))
            part = part[2] if is_present else part[1]
        leaf = self.answer_card("", self._leaf_output(part))
        steps.append(replace(leaf, title=f"Leaf: {leaf.lines[0]}", lines=()))
        mixing = "The path takes the likelier turn at each fork."
        return Explanation("", (mixing, *self._patch_notes()), steps=tuple(steps))

    def _patch_notes(self) -> list[str]:
        return [_BOX_NOTE, _EVIDENCE_NOTE] if isinstance(self.tree.features.add_on, Evidence) else [_BOX_NOTE]

    def _leaf_output(self, leaf: int) -> list[float]:
        return self.tree.log_leaves()[leaf].exp().tolist()

    def _shown(self, caption: str, photo: Tensor, prototype: int, cell: Tensor) -> tuple[Picture, Region]:
        region = find_region(self.tree, self.lens, photo, prototype, int(cell))
        return Picture(caption, photo.numpy(), region.box), region

    def _source(self, prototype: int) -> tuple[Picture, Region]:
        photo, cell = self.tree.source_images[prototype], self.tree.source_cells[prototype]
        return self._shown("the prototype", photo, prototype, cell)


def _falls(region: Region) -> dict[str, float]:
    return {"masked_fall": region.fall, "random_fall": region.random_fall}


def _masking_note(regions: list[Region]) -> list[str]:
    if not regions:
        return []
    fall, by_chance = (statistics.mean(getattr(r, name) for r in regions) for name in ("fall", "random_fall"))
    note = f"Masking a box lowers its photo's similarity by {fall:.3f} on average; a random box, by {by_chance:.3f}."
    return [note if fall > by_chance else f"{note} So these boxes say no more than chance: look at the whole photos."]
