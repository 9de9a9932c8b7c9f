"""Patches of the training photos' foregrounds, and how well each is matched in every training image."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from treetune.models.prototree.parts.tree import patches_of
from treetune.models.training.rows import Rows

_SURVEYED_CELLS = 30_000
_REFINEMENTS = 3
_LEAST_COVER = 0.75  # of a patch's cells that lie on the object
_MOST_VALUES_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Survey:
    """What the backbone's maps are like.

    Args:
        centre: Their mean cell, [C].
        to_the_object: The direction in which the objects' cells differ from the background's, [C].
        threshold: A cell whose product with that is at least this lies on an object.
    """

    centre: Tensor
    to_the_object: Tensor
    threshold: Tensor

    @staticmethod
    def of(rows: Rows, foreground: float) -> "Survey":
        """Survey a sample of the rows, of whose cells the share `foreground` is taken to lie on the objects.

        Photos mostly have their object in the middle, so the first guess is the way from their borders to there. That
        misses outlying parts such as heads, which a discriminant between the guessed sides then brings in.
        """
        _, height, width = rows.input_shape
        maps = torch.cat([x for x, _ in rows.sample(math.ceil(_SURVEYED_CELLS / (height * width))).chunks()])
        mean_map = maps.mean(0)
        middle = mean_map[:, height // 4 : height - height // 4, width // 4 : width - width // 4]
        border = torch.cat([mean_map[:, 0], mean_map[:, -1], mean_map[:, :, 0], mean_map[:, :, -1]], 1)
        direction = middle.mean((1, 2)) - border.mean(1)
        cells = maps.movedim(1, -1).flatten(0, 2)
        centre = cells.mean(0)
        covariance = cells.T.cov(correction=0)
        covariance.diagonal().add_(covariance.diagonal().mean() + 1e-9)
        for _ in range(_REFINEMENTS):
            scores = cells @ direction
            direction = torch.linalg.solve(covariance, cells[scores >= scores.median()].mean(0) - centre)
        return Survey(centre, direction, (cells @ direction).quantile(1 - foreground))

    def cover(self, maps: Tensor, side: int) -> Tensor:
        """Return the share of each patch's cells that lie on the object. [B, C, h, w] -> [B, patches]"""
        is_on = maps.movedim(1, -1) @ self.to_the_object >= self.threshold
        return F.avg_pool2d(is_on[:, None].float(), side, stride=1).flatten(1)


@dataclass(frozen=True)
class Candidates:
    """Patches that could become prototypes: their features [n, C], and the row, cell and class of each, [n]."""

    vectors: Tensor
    rows: Tensor
    cells: Tensor
    labels: Tensor


def draw_candidates(rows: Rows, photos: Tensor, survey: Survey, side: int, n_wanted: int) -> Candidates:
    """Draw about `n_wanted` patches, equally many of each of the rows `photos`, as far as their objects have room."""
    drawn = []
    for index in photos.split(rows.chunk_size):
        x, y = rows.fetch(index)
        cover = survey.cover(x, side).cpu()
        is_on = cover >= cover.amax(1, keepdim=True).clamp(max=_LEAST_COVER)
        lots = (is_on + torch.rand(is_on.shape)).topk(min(math.ceil(n_wanted / len(photos)), is_on.shape[1]))
        within, places = (lots.values >= 1).nonzero().T
        cells = lots.indices[within, places]
        drawn.append((patches_of(x, survey.centre, side)[within, cells], index[within], cells, y.cpu()[within]))
    return Candidates(*map(torch.cat, zip(*drawn, strict=True)))


def compare(rows: Rows, candidates: Candidates, survey: Survey, side: int) -> tuple[Tensor, Tensor]:
    """Return each row's best cosine with each candidate, [rows, n], and its mean patch, [rows, C], on the CPU."""
    similarities = []
    looks = []
    for x, _ in rows.chunks():
        patches = patches_of(x, survey.centre, side)
        at_once = max(1, _MOST_VALUES_AT_ONCE // (patches.shape[1] * len(candidates.vectors)))
        similarities += [(some @ candidates.vectors.T).amax(1) for some in patches.split(at_once)]
        looks.append(patches.mean(1))
    return torch.cat(similarities).cpu(), torch.cat(looks).cpu()


def hide_own_photos(similarities: Tensor, photos: Tensor, y: Tensor, candidates: Candidates) -> None:
    """Give each candidate, in place, its mean similarity to its class's other photos for that to its own photo.

    A patch matches its own photo perfectly, which no new photo will. `photos` numbers the image that each row shows.
    """
    is_own = photos[:, None] == photos[candidates.rows]
    is_kin = (y[:, None] == candidates.labels) & ~is_own
    n_kin = is_kin.sum(0)
    usual = torch.where(n_kin > 0, (similarities * is_kin).sum(0) / n_kin.clamp(min=1), 1.0)
    similarities.copy_(torch.where(is_own, usual, similarities))
