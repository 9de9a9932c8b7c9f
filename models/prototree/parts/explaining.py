"""A tree of parts as a field key, and one photo's way through that key."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from treetune.inputs.errors import listing
from treetune.inputs.schema import ImageSchema
from treetune.models.explanation import Card, Explanation, Picture, Vertex, counted
from treetune.models.prototree.parts.tree import PartTree
from treetune.models.prototree.topology import Topology, forks_of, leaves_of
from treetune.models.prototree.traffic import GreedyPathExplainer

_LEADS = "ab"
_MOST_NAMED_CLASSES = 30
_HOW_TO_READ = (
    "Start at couplet 1. Each of its two leads shows parts of training photos. Take the lead whose parts the image "
    "matches better, and go where it says. A lead with no parts is taken when the other's are not matched."
)
_WHAT_A_MATCH_IS = (
    "A part is matched with the most alike patch of the image, by the cosine of the backbone's features. Those "
    "features also draw on what lies around the box, so some of that is shown."
)


class PartsExplainer(GreedyPathExplainer[PartTree]):
    """The explainer that writes each fork as a couplet of two leads, and shows each part beside its match."""

    def whole(self) -> Explanation:
        layout = self.tree.layout
        key = [
            self._lead_card(fork, side, below)
            for fork, *sides in forks_of(layout.topology)
            for side, below in enumerate(sides)
        ]
        title = f"A key to {counted(self.tree.n_leaves, 'class', 'classes')}, by {counted(len(layout.parts), 'part')}"
        notes = _HOW_TO_READ, _WHAT_A_MATCH_IS
        figures = {"prototypes": len(layout.parts)}
        return Explanation(title, notes, self._vertex(layout.topology), key=tuple(key), figures=figures)

    def one(self, row: Tensor) -> Explanation:
        with torch.no_grad():
            similarities, cells = self.tree.matches(self.lens(row[None]))
            to_the_right = self.tree.fork_logits(similarities)[0].sigmoid().tolist()
        steps = []
        subtree = self.tree.layout.topology
        while not isinstance(subtree, int):
            fork, *sides = subtree
            side = int(to_the_right[fork] > 0.5)
            subtree = sides[side]
            sureness = to_the_right[fork] if side else 1 - to_the_right[fork]
            steps.append(self._turn_card(row.numpy(), fork, side, subtree, sureness, similarities[0], cells[0]))
        notes = "Each pair is a part of a training photo, and then its best match in this image.", _WHAT_A_MATCH_IS
        return Explanation("", notes, steps=tuple(steps))

    def _lead_card(self, fork: int, side: int, below: Topology) -> Card:
        own = [number for number in self._parts_of(fork) if self._side_of(number) == side]
        lines = [f"Like {self._part_words(number)}" for number in own] or ["Not like the other lead's parts"]
        return Card(
            self._lead_title(fork, side, below),
            tuple(lines),
            tuple(map(self._part_picture, own)),
            {"classes": self._classes(below), "prototypes": list(map(self._part_json, own))},
            drawn_lines=("Like these:",) if own else (),
        )

    def _turn_card(
        self, image: Any, fork: int, side: int, below: Topology, sureness: float, similarities: Tensor, cells: Tensor
    ) -> Card:
        """Show the fork's parts beside their matches, those of the lead that is taken first."""
        layout = self.tree.layout
        lines = []
        pictures = []
        figures = []
        for number in sorted(self._parts_of(fork), key=lambda each: (self._side_of(each) != side, -similarities[each])):
            part = layout.parts[number]
            similarity = float(similarities[number])
            is_matched = similarity >= part.level
            verdict = "a match" if is_matched else "partly alike" if similarity >= part.faint_level else "no match"
            lead = f"{fork + 1}{_LEADS[self._side_of(number)]}"
            box = layout.box(int(cells[number]), image.shape)
            lines.append(f"for {lead}, {self._part_words(number)}: {verdict}, {similarity:.2f}")
            caption = f"{verdict}: {similarity:.2f} (its class: {part.usual:.2f})"
            pictures += [self._part_picture(number, f"for {lead}: "), Picture(caption, image, box, is_close_up=True)]
            figures.append(self._part_json(number) | {"similarity": similarity, "matches": is_matched, "match": box})
        return Card(
            self._lead_title(fork, side, below),
            (f"{sureness:.0%} sure", *lines),
            tuple(pictures),
            {"sureness": sureness, "classes": self._classes(below), "prototypes": figures},
            drawn_lines=(f"{sureness:.0%} sure of this lead",),
        )

    def _vertex(self, subtree: Topology) -> Vertex:
        traffic = self.traffic(subtree)
        if isinstance(subtree, int):
            return Vertex(Card(self._classes(subtree)[0]), (), traffic)
        fork, *sides = subtree
        numbers = self._parts_of(fork)
        card = Card(
            f"Couplet {fork + 1}",
            tuple(map(self._part_words, numbers)),
            tuple(map(self._part_picture, numbers)),
            {"prototypes": list(map(self._part_json, numbers))},
        )
        return Vertex(card, tuple((self._class_words(below), self._vertex(below)) for below in sides), traffic)

    def _lead_title(self, fork: int, side: int, below: Topology) -> str:
        goal = "" if isinstance(below, int) else f"Go to {below[0] + 1}: "
        return f"{fork + 1}{_LEADS[side]}. {goal}{self._class_words(below)}"

    def _parts_of(self, fork: int) -> Sequence[int]:
        return [number for number, part in enumerate(self.tree.layout.parts) if part.fork == fork]

    def _side_of(self, number: int) -> int:
        """Return 1 if a prototype's class is right of its fork, and otherwise 0."""
        layout = self.tree.layout
        part = layout.parts[number]
        return int(self.tree.below[1, part.fork, layout.leaf_labels.index(part.label)])

    def _classes(self, subtree: Topology) -> list[str]:
        return [self.target.output_names[self.tree.layout.leaf_labels[leaf]] for leaf in leaves_of(subtree)]

    def _class_words(self, subtree: Topology) -> str:
        return ", ".join(names) if len(names := self._classes(subtree)) <= _MOST_NAMED_CLASSES else listing(names, 10)

    def _part_words(self, number: int) -> str:
        part = self.tree.layout.parts[number]
        label = self.target.output_names[part.label]
        return f"{label}, in {part.file.removeprefix(f'{label}/')}"

    def _part_picture(self, number: int, prefix: str = "") -> Picture:
        part = self.tree.layout.parts[number]
        photo = self.tree.photo(part.photo)
        box = self.tree.layout.box(part.cell, photo.shape)
        return Picture(prefix + self._part_words(number), photo, box, is_close_up=True)

    def _part_json(self, number: int) -> dict[str, Any]:
        part = self.tree.layout.parts[number]
        assert isinstance(self.schema, ImageSchema)
        return {
            "class": self.target.output_names[part.label],
            "file": part.file,
            "box": self.tree.layout.box(part.cell, self.schema.shape[1:]),
            "weight": abs(float(self.tree.weights.detach()[number])),
            "usual": part.usual,
            "level": part.level,
        }
