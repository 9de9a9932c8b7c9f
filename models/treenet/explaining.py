"""What each head of a TreeNet is good at, and what it responds to in an image."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn

from treetune.models.explainer import Explainer
from treetune.models.explanation import Card, Explanation, Picture, Share, Table, Vertex, class_lines, counted
from treetune.models.neural_tree import count_parameters, row_losses
from treetune.models.rows import Rows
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
        for number, is_dead in enumerate(dead_heads(self.tree.wins)):
            share = float(wins[number].sum() / wins.sum())
            lines = [f"The best head on {share:.0%} of {'rows' if self.columns else 'images'}"]
            if self.target.labels and share:
                lines.append(f"Wins {', '.join(class_lines(names, by_class[number]))}")
            figures = {"win_share": share, "dead": is_dead}
            heads.append(("", Vertex(Card(f"Head {number}{' (dead)' if is_dead else ''}", tuple(lines), (), figures))))
        notes = [
            "Every head sees every input, and the answer is their mean. Nothing is routed, so no path is drawn.",
            f"A head wins a row if it has the least loss there, among {int(wins.sum()):,} validation rows.",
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
        steps = []
        for number, (output, response) in enumerate(zip(self.model.scaling.decode(scores), responses, strict=True)):
            shown = (128 + 40 * response / response.std().clamp(min=1e-30)).clamp(0, 255).byte().numpy()
            picture = Picture("what the head responds to", shown)
            steps.append(replace(self.answer_card(f"Head {number}", output.tolist()), pictures=(picture,)))
        how = "Each picture is guided backpropagation from that head's own top score. Grey pixels do not matter to it."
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
        lines += [f"{params:,} trained parameters here", f"{own:,} in each head"]
        shares = params or self.model.backbone
        return Card(
            "Shared trunk" if shares else "No shared trunk", tuple(lines), (), {"params": params, "head_params": own}
        )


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
