"""What each head of a TreeNet is good at, and how each answers one input."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from treetune.inputs.errors import listing
from treetune.models.base.explainer import Explainer
from treetune.models.explanation import Card, Explanation, Picture, Share, Table, Vertex, counted
from treetune.models.training.neural_tree import count_parameters
from treetune.models.treenet.config import TreeNetConfig
from treetune.models.treenet.heads.saliency import excess_picture, head_responses, response_picture
from treetune.models.treenet.heads.wins import dead_heads
from treetune.models.treenet.network import TreeNet

_MEAN_NOTE = "The answer is the mean of the heads, which all see the same input."


class TreeNetExplainer(Explainer[TreeNet]):
    """The explainer that draws a TreeNet as its trunk with an edge to each head."""

    def whole(self) -> Explanation:
        wins = torch.tensor(self.tree.wins)
        class_shares = (wins / wins.sum(0).clamp(min=1)).tolist()  # [heads, classes]
        is_dead = dead_heads(self.tree.wins)
        edges = []
        for number in range(len(wins)):
            share = float(wins[number].sum() / wins.sum())
            edges.append(("", Vertex(self._head_card(number, share, class_shares[number], is_dead[number]))))
        notes = [
            "Every head sees every input, and the answer is their mean. Nothing is routed, so no path is drawn.",
            f"A head wins where it has the least loss, counted on {int(wins.sum()):,} validation {self._inputs}.",
        ]
        if any(is_dead):
            notes.append("A dead head has less than a tenth of an even share of the wins.")
        tables = (self._wins_table(wins.sum(0).tolist(), class_shares),) if self.target.labels else ()
        title = f"A TreeNet of {counted(self.tree.n_heads, 'head')}"
        return Explanation(title, tuple(notes), Vertex(self._trunk_card(), tuple(edges)), tables=tables)

    def one(self, row: Tensor) -> Explanation:
        return self._one_row(row) if self.columns else self._one_image(row)

    @property
    def _inputs(self) -> str:
        return "rows" if self.columns else "images"

    def _one_row(self, row: Tensor) -> Explanation:
        with torch.no_grad():
            cards = self._answer_cards(self.tree.head_outputs(self.lens(row[None]))[:, 0])
        return Explanation("", (_MEAN_NOTE,), steps=tuple(cards))

    def _one_image(self, image: Tensor) -> Explanation:
        scores, responses = head_responses(self.tree, self.lens, image)
        has_several_heads = len(responses) > 1
        steps = []
        for number, card in enumerate(self._answer_cards(scores)):
            pictures = [Picture("what it responds to", response_picture(responses[number]))]
            if has_several_heads:
                pictures.append(Picture("more than the other heads", excess_picture(image, responses, number)))
            steps.append(replace(card, pictures=tuple(pictures)))
        note = (
            "A head's first picture is guided backpropagation from its own top score: grey pixels do not matter to it."
        )
        if has_several_heads:
            note += " These look alike, so the second lights the image where that response exceeds the heads' mean."
        return Explanation("", (_MEAN_NOTE, note), steps=tuple(steps))

    def _answer_cards(self, scores: Tensor) -> list[Card]:
        """Make a card for each head from `scores` [heads, outputs]."""
        outputs = self.model.scaling.decode(scores).tolist()
        return [self.answer_card(f"Head {number}", output) for number, output in enumerate(outputs)]

    def _head_card(self, number: int, win_share: float, class_shares: Sequence[float], is_dead: bool) -> Card:
        lines = [f"The best head on {win_share:.0%} of {self._inputs}"]
        mostly_won = [label for label, share in zip(self.target.labels, class_shares, strict=False) if share > 0.5]
        if mostly_won:
            lines.append(f"Wins most of: {listing(mostly_won, 3)}")
        title = f"Head {number} (dead)" if is_dead else f"Head {number}"
        return Card(title, tuple(lines), figures={"win_share": win_share, "dead": is_dead})

    def _wins_table(self, class_sizes: Sequence[int], class_shares: Sequence[Sequence[float]]) -> Table:
        header = ("Class", "Rows", *(f"Head {number}" for number in range(len(class_shares))))
        head_columns = [map(Share, shares) for shares in class_shares]
        rows = zip(self.target.output_names, class_sizes, *head_columns, strict=False)
        return Table("Wins by class", header, tuple(rows))

    def _trunk_card(self) -> Card:
        trunk_params = count_parameters(self.tree.trunk)
        head_params = count_parameters(self.tree.heads) // self.tree.n_heads
        lines = [self._describe_trunk()]
        if trunk_params:
            lines.append(f"{trunk_params:,} trained parameters")
        lines.append(f"Each head has {head_params:,} parameters of its own")
        title = "Shared trunk" if trunk_params or self.model.backbone else "No shared trunk"
        return Card(title, tuple(lines), figures={"params": trunk_params, "head_params": head_params})

    def _describe_trunk(self) -> str:
        config = self.model.config
        assert isinstance(config, TreeNetConfig)
        if self.model.backbone is not None:
            return f"{self.model.backbone.name}, pretrained and frozen"
        if self.columns:
            return f"{config.share_depth} of {counted(config.depth, 'hidden layer')}, {config.width} wide"
        return counted(config.share_depth, "convolutional stage")
