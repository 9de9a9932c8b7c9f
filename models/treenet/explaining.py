"""What each head of a TreeNet is good at, and what it responds to in an image."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from treetune.models.explanation import Card, Explanation, Picture, Vertex, class_lines
from treetune.models.learner import Lens
from treetune.models.neural_tree import count_parameters, row_losses
from treetune.models.rows import Rows
from treetune.models.treenet.network import TreeNet

_DEAD_SHARE = 0.1  # of an even share of the wins


@torch.no_grad()
def count_wins(network: TreeNet, rows: Rows, n_classes: int) -> list[list[int]]:
    """[heads, classes]: the rows on which each head has the least loss. A regression has one column."""
    wins = torch.zeros(network.n_heads, n_classes if network.task == "classification" else 1, dtype=torch.long)
    for x, y in rows.chunks():
        best = row_losses(network.eval().head_outputs(x), y, network.task).argmin(0)
        wins.index_put_((best, y if y.ndim == 1 else torch.zeros_like(best)), torch.tensor(1), accumulate=True)
    return [row.tolist() for row in wins]


def dead_heads(wins: list[list[int]]) -> list[bool]:
    return [sum(row) < _DEAD_SHARE * sum(map(sum, wins)) / len(wins) for row in wins]


def explain_heads(network: TreeNet, labels: Sequence[str]) -> Explanation:
    wins, heads = torch.tensor(network.wins), []
    for number, (row, is_dead) in enumerate(zip(wins, dead_heads(network.wins), strict=True)):
        share = float(row.sum() / wins.sum())
        by_class = (row / wins.sum(0).clamp(min=1)).tolist()
        lines = class_lines(labels, by_class, most=4) if network.task == "classification" and share else ()
        title = f"Head {number}{' (dead)' if is_dead else ''}: best on {share:.0%}"
        heads.append(("", Vertex(Card(title, lines, figures=(("win_share", share),)))))
    trunk = Card("Shared trunk", (f"{count_parameters(network.trunk):,} trained parameters",))
    how = (
        "Every head sees every input, and the answer is their mean. Each head shows the share of validation rows "
        "on which it was the best one: of all, and of each class."
    )
    return Explanation(f"A TreeNet of {network.n_heads} heads", (how,), root=Vertex(trunk, tuple(heads)))


def explain_image(network: TreeNet, lens: Lens, labels: Sequence[str], image: Tensor) -> Explanation:
    pixels = image[None].float().requires_grad_()
    with torch.enable_grad(), _guided(lens, network):
        x = lens(pixels)
        outputs = network.head_outputs(x)[:, 0]
    steps = []
    for number, scores in enumerate(outputs):
        response = torch.autograd.grad(scores.max(), pixels, retain_graph=True)[0][0]
        shown = (128 + 40 * response / response.std().clamp(min=1e-30)).clamp(0, 255).byte().numpy()
        pictures = (Picture("the image", image.numpy()), Picture("what the head responds to", shown))
        steps.append(Card(f"Head {number}", class_lines(labels, scores.softmax(0).tolist()), pictures))
    served = class_lines(labels, network(x.detach())[0].softmax(0).tolist())
    how = "The answer is the heads' mean. Each picture is guided backpropagation from that head's own top class."
    return Explanation(", ".join(served), (how,), steps=tuple(steps))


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
