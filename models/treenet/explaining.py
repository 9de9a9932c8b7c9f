"""What each head of a TreeNet is good at, and what it responds to in an image."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from treetune.inputs.errors import listing
from treetune.models.base.explainer import Explainer
from treetune.models.explanation import Card, Explanation, Picture, Share, Table, Vertex, counted
from treetune.models.training.neural_tree import count_parameters, row_losses
from treetune.models.training.rows import Rows
from treetune.models.treenet.family import TreeNetConfig
from treetune.models.treenet.network import TreeNet

_DEAD_SHARE = 0.1  # of an even share of the wins


@torch.no_grad()
def count_wins(network: TreeNet, rows: Rows, n_classes: int) -> list[list[int]]:
    """[heads, classes]: the rows on which each head has the least loss. A regression has one column."""
    n_columns, device = n_classes if network.task == "classification" else 1, next(network.parameters()).device
    wins = torch.zeros(network.n_heads, n_columns, dtype=torch.long, device=device)
    for x, y in rows.chunks():
        best = row_losses(network.eval().head_outputs(x), y, network.task).argmin(0)
        wins.index_put_((best, y if y.ndim == 1 else torch.zeros_like(best)), wins.new_ones(()), accumulate=True)
    return [row.tolist() for row in wins]


def dead_heads(wins: list[list[int]]) -> list[bool]:
    return [sum(row) < _DEAD_SHARE * sum(map(sum, wins)) / len(wins) for row in wins]


class TreeNetExplainer(Explainer[TreeNet]):
    def whole(self) -> Explanation:
        wins, names = torch.tensor(self.tree.wins), self.target.output_names
        by_class, heads = (wins / wins.sum(0).clamp(min=1)).tolist(), []
        what = "rows" if self.columns else "images"
        for number, is_dead in enumerate(dead_heads(self.tree.wins)):
            share = float(wins[number].sum() / wins.sum())
            lines = [f"The best head on {share:.0%} of {what}"]
            if mostly := [name for name, part in zip(self.target.labels, by_class[number], strict=False) if part > 0.5]:
                lines.append(f"Wins most of: {listing(mostly, 3)}")
            figures = {"win_share": share, "dead": is_dead}
            heads.append(("", Vertex(Card(f"Head {number}{' (dead)' if is_dead else ''}", tuple(lines), (), figures))))
        notes = [
            "Every head sees every input, and the answer is their mean. Nothing is routed, so no path is drawn.",
            f"A head wins where it has the least loss, counted on {int(wins.sum()):,} validation {what}.",
        ]
        if any(dead_heads(self.tree.wins)):
            notes.append("A dead head has less than a tenth of an even share of the wins.")
        header = ("Class", "Rows", *(f"Head {number}" for number in range(len(wins))))
        rows = zip(names, wins.sum(0).tolist(), *([*map(Share, own)] for own in by_class), strict=False)
        tables = (Table("Wins by class", header, tuple(rows)),) if self.target.labels else ()
        title = f"A TreeNet of {counted(self.tree.n_heads, 'head')}"
        return Explanation(title, tuple(notes), Vertex(self._trunk(), tuple(heads)), tables=tables)

    def one(self, row: Tensor) -> Explanation:
        note = "The answer is the mean of the heads, which all see the same input."
        if self.columns:
            with torch.no_grad():
                outputs = self.model.scaling.decode(self.tree.head_outputs(self.lens(row[None]))[:, 0]).tolist()
            return Explanation(
                "", (note,), steps=tuple(self.answer_card(f"Head {n}", o) for n, o in enumerate(outputs))
            )
        pixels = row[None].float().requires_grad_()
        with torch.enable_grad(), _guided(self.lens, self.tree):
            scores = self.tree.head_outputs(self.lens(pixels))[:, 0]
            responses = [torch.autograd.grad(own.max(), pixels, retain_graph=True)[0][0] for own in scores]
        scaled = torch.stack([response / response.std().clamp(min=1e-30) for response in responses])
        steps = []
        for number, output in enumerate(self.model.scaling.decode(scores).tolist()):
            pictures = [Picture("what it responds to", (128 + 40 * scaled[number]).clamp(0, 255).byte().numpy())]
            if len(scaled) > 1:
                pictures.append(Picture("more than the other heads", _lit(row, scaled, number)))
            steps.append(replace(self.answer_card(f"Head {number}", output), pictures=tuple(pictures)))
        how = (
            "A head's first picture is guided backpropagation from its own top score: grey pixels do not matter to it."
        )
        if len(scaled) > 1:
            how += " These look alike, so the second lights the image where that response exceeds the heads' mean."
        return Explanation("", (note, how), steps=tuple(steps))

    def _trunk(self) -> Card:
        config, params = self.model.config, count_parameters(self.tree.trunk)
        assert isinstance(config, TreeNetConfig)
        if self.model.backbone is not None:
            lines = [f"{self.model.backbone.name}, pretrained and frozen"]
        elif self.columns:
            lines = [f"{config.share_depth} of {counted(config.depth, 'hidden layer')}, {config.width} wide"]
        else:
            lines = [counted(config.share_depth, "convolutional stage")]
        own = count_parameters(self.tree.heads) // self.tree.n_heads
        lines += [
            *([f"{params:,} trained parameters"] if params else []),
            f"Each head has {own:,} parameters of its own",
        ]
        shares = params or self.model.backbone
        return Card(
            "Shared trunk" if shares else "No shared trunk", tuple(lines), (), {"params": params, "head_params": own}
        )


def _lit(image: Tensor, responses: Tensor, head: int) -> NDArray[np.uint8]:
    """`responses` is [heads, H, W, C]. All heads are lit on one scale, so one with nothing of its own stays dark."""
    reach = min(image.shape[:2]) // 20
    strength = responses.abs().sum(-1)
    for _ in range(2):
        strength = F.avg_pool2d(strength, 2 * reach + 1, 1, reach, count_include_pad=False)
    excess = (strength - strength.mean(0)).clamp(min=0)
    light = (2 * excess[head] / excess.max().clamp(min=1e-30)).clamp(max=1)
    return (image * (0.25 + 0.75 * light[..., None])).byte().numpy()


@contextmanager
def _guided(*networks: nn.Module) -> Iterator[None]:
    """Outputs computed meanwhile pass only positive gradients back through each ReLU."""

    def guide(module: nn.Module, inputs: object, output: Tensor) -> None:
        output.register_hook(lambda gradient: gradient.clamp(min=0))

    with ExitStack() as hooks:
        for module in nn.ModuleList(networks).modules():
            if isinstance(module, nn.ReLU):
                hooks.enter_context(module.register_forward_hook(guide))
        yield
