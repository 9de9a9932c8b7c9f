"""Builds a tree of parts: a hierarchy of look-alike classes, and for each fork the patches that part its sides."""

import itertools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from treetune.models.base.learner import Fit, FitContext, Learner
from treetune.models.prototree.parts.candidates import Candidates, Survey, compare, draw_candidates, hide_own_photos
from treetune.models.prototree.parts.config import Linkage, PartsConfig
from treetune.models.prototree.parts.explaining import PartsExplainer
from treetune.models.prototree.parts.forks import ForkFit, ForkFitter
from treetune.models.prototree.parts.tree import Layout, Part, PartTree, as_jpeg
from treetune.models.prototree.topology import Topology, forks_of, leaves_of
from treetune.models.training.encoder import Encoder
from treetune.models.training.rows import Rows, TrainingData
from treetune.models.vision.image_encoding import patch_encoder

_MOST_ROWS = 4_000
_LEAST_ROWS_A_CLASS = 16
_LEAST_CANDIDATES_A_CLASS = 40
_PRODUCTS_A_SECOND = 15e9  # of the trial's time: about half of what a slow core does


class PartsLearner(Learner[PartsConfig]):
    """The learner of the readable ProtoTree."""

    explainer = PartsExplainer

    def encoder(self) -> Encoder:
        assert self.config.frozen is not None
        return patch_encoder(self.config.frozen)

    def build(self, structure: dict[str, Any]) -> PartTree:
        return PartTree(Layout.from_json(structure), self.problem.n_outputs)

    @torch.no_grad()
    def fit(self, data: TrainingData, context: FitContext) -> Fit:
        map_shape = data.train.input_shape
        side = max(1, math.floor(self.config.part_size * min(map_shape[1:])))
        n_rows, n_candidates = self._affordable(data.train, context)
        all_photos = torch.arange(data.train.n) if context.image_numbers is None else context.image_numbers
        all_labels = torch.cat([y for _, y in data.train.chunks()]).cpu()
        used = _even_sample(all_labels, n_rows)
        rows = data.train.take(used)
        photos = all_photos[used]
        y = all_labels[used]

        survey = Survey.of(rows, self.config.foreground)
        plain = torch.from_numpy(np.unique(photos.numpy(), return_index=True)[1])
        candidates = draw_candidates(rows, plain, survey, side, n_candidates)
        similarities, looks = compare(rows, candidates, survey, side)
        hide_own_photos(similarities, photos, y, candidates)
        labels = y.unique()
        topology = _hierarchy(torch.stack([looks[y == label].mean(0) for label in labels]), self.config.linkage)

        most = self._most_a_fork(len(labels) - 1, map_shape[0], context.max_params)
        fits = []
        found: list[tuple[int, int, float, float]] = []
        for fork, left, right in forks_of(topology):
            sides = labels[leaves_of(left)], labels[leaves_of(right)]
            fits.append(self._fit_fork(similarities, y, candidates, sides, most, row_weight=len(plain) / rows.n))
            for place in fits[-1].chosen:
                label = candidates.labels[place]
                opposite = sides[0] if label in sides[1] else sides[1]
                usual, other = (similarities[of, place].median() for of in (y == label, torch.isin(y, opposite)))
                found.append((fork, place, round(float(usual), 4), round(float(other), 4)))

        places = [place for _, place, _, _ in found]
        sources, photo_of_part = candidates.rows[places].unique(return_inverse=True)
        jpegs = [as_jpeg(photo.numpy()) for photo in context.training_images(used[sources])]
        files = context.image_names(photos[sources].tolist())
        parts = [
            Part(fork, int(candidates.labels[place]), files[photo], photo, int(candidates.cells[place]), usual, other)
            for (fork, place, usual, other), photo in zip(found, photo_of_part.tolist(), strict=True)
        ]
        layout = Layout(topology, labels.tolist(), parts, map_shape, side, list(map(len, jpegs)))
        tree = PartTree(layout, self.problem.n_outputs)
        tree.centre.copy_(survey.centre)
        tree.prototypes.copy_(candidates.vectors[places])
        tree.weights.copy_(torch.cat([torch.zeros(0), *(fit.weights for fit in fits)]))
        tree.biases.copy_(torch.tensor([fit.bias for fit in fits]))
        tree.photos.copy_(torch.from_numpy(np.frombuffer(b"".join(jpegs), np.uint8).copy()))
        context.require_size(tree)
        return Fit(tree.to(data.device.where).eval(), {"prototypes": len(parts)})

    def _affordable(self, rows: Rows, context: FitContext) -> tuple[int, int]:
        """Return how many rows and candidates to compare: fewer of both where time is short."""
        n_classes = self.problem.n_outputs
        n_rows = min(rows.n, _MOST_ROWS)
        products = n_rows * self.config.candidates * math.prod(rows.input_shape)
        share = math.sqrt(min(_PRODUCTS_A_SECOND * context.deadline.seconds_left / products, 1))
        if share < 1:
            context.deadline.note_work_cut_short()
        return (
            max(round(share * n_rows), _LEAST_ROWS_A_CLASS * n_classes),
            max(round(share * self.config.candidates), _LEAST_CANDIDATES_A_CLASS * n_classes),
        )

    def _most_a_fork(self, n_forks: int, channels: int, max_params: int | None) -> int:
        in_all = min(self.config.prototypes, max_params // (channels + 2) if max_params else self.config.prototypes)
        return max(1, min(self.config.fork_prototypes, in_all // max(n_forks, 1)))

    def _fit_fork(
        self,
        similarities: Tensor,
        y: Tensor,
        candidates: Candidates,
        sides: tuple[Tensor, Tensor],
        most: int,
        row_weight: float,
    ) -> ForkFit:
        """Fit a fork between two sets of classes, on their own rows and candidates."""
        rows = torch.isin(y, torch.cat(sides))
        places = torch.isin(candidates.labels, torch.cat(sides)).nonzero().flatten()
        goes_right, speaks_for_right = (torch.isin(each, sides[1]) for each in (y[rows], candidates.labels[places]))
        fitter = ForkFitter(
            similarities[rows][:, places], goes_right, speaks_for_right, self.config.penalty, row_weight
        )
        fit = fitter.fit(most)
        return ForkFit(places[fit.chosen].tolist(), fit.weights, fit.bias)


def _even_sample(labels: Tensor, n_rows: int) -> Tensor:
    """Take about so many rows, in order: the same share of each class, but at least a few of each.

    A class's first rows are taken, since they show its images as they are, and later ones other views of them.
    """
    share = n_rows / len(labels)
    by_class = [(labels == label).nonzero().flatten() for label in labels.unique()]
    taken = [rows[: max(math.ceil(share * len(rows)), _LEAST_ROWS_A_CLASS)] for rows in by_class]
    return torch.cat(taken).sort().values


def _hierarchy(looks: Tensor, method: Linkage) -> Topology:
    """Join classes that look alike, [classes, C]. Forks are numbered parents first, and leaves as `looks` is."""
    from scipy.cluster.hierarchy import ClusterNode, linkage, to_tree  # only training should wait for it

    if len(looks) == 1:
        return 0
    numbers = itertools.count()

    def subtree(node: ClusterNode) -> Topology:
        if node.is_leaf():
            return int(node.id)
        smaller, larger = sorted((node.left, node.right), key=ClusterNode.get_count)
        return next(numbers), subtree(smaller), subtree(larger)

    return subtree(to_tree(linkage(looks.numpy(), method)))
