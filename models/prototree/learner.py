"""Trains a ProtoTree, prunes it, and ties its prototypes to training patches."""

from collections import OrderedDict
from dataclasses import replace
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treetune.models.base.learner import Fit, FitContext, Learner
from treetune.models.prototree.evidence import Evidence, Windows, plant_evidence, signed_roots
from treetune.models.prototree.explaining import ProtoTreeExplainer, ShownProtoTree
from treetune.models.prototree.family import ProtoTreeConfig
from treetune.models.prototree.projection import anchor, nearest_patches, release
from treetune.models.prototree.pruning import prune
from treetune.models.prototree.seeding import LEAST_GROUP, plant, seed_from_classes
from treetune.models.prototree.topology import Topology, from_json
from treetune.models.prototree.tree import ProtoTree
from treetune.models.tabular.encoders import Encoder
from treetune.models.training.loop import train
from treetune.models.training.rows import Rows, TrainingData
from treetune.models.vision.image_encoding import FeatureEncoder, ImageEncoder, augmented
from treetune.models.vision.layers import Shape, convolution, shape_after
from treetune.models.vision.pretrained import tuned_stages
from treetune.models.vision.scratch_networks import small_stages

_SMALL_WIDTH, _SMALL_DEPTH, _SMALL_SMOOTHING = 32, 3, 3
_SEARCHED_ROWS = 5_000
_LEAST_EVIDENCE_GROUP = 100  # the discriminants of smaller parts of a class are mostly noise


class Smoothing(nn.Module):
    """Lets each cell of the small network, whose own view is narrow, see its neighbours."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, h: Tensor) -> Tensor:
        return F.avg_pool2d(signed_roots(h), self.side, 1, self.side // 2, count_include_pad=False)


class ProtoTreeLearner(Learner[ProtoTreeConfig]):
    explainer = ProtoTreeExplainer

    @property
    def _weighs_evidence(self) -> bool:
        """Only a pretrained network's features say enough about the classes before any training."""
        return self.config.routing == "cosine" and self.config.frozen is not None

    @property
    def _pools_once(self) -> bool:
        """With nothing trainable before it, pooling belongs to the encoder, whose output is cached."""
        return self._weighs_evidence and not self.config.tuned_stages

    def encoder(self) -> Encoder:
        if self.config.frozen is None:
            return ImageEncoder(self.problem, self.config)
        return FeatureEncoder(Windows(self.config.smoothing) if self._pools_once else None)

    def build(self, structure: dict[str, Any]) -> ShownProtoTree:
        shape, topology = tuple(structure["input_shape"]), [from_json(structure["topology"])]
        tree = self._tree(self._body(shape, weights=None), shape, topology, structure["n_groups"])
        tree.make_room(self.problem.image_shape or ())
        return tree

    def _body(self, shape: Shape, weights: bytes | None) -> nn.Sequential:
        config = self.config
        if config.frozen:
            pooling = [Windows(config.smoothing)] if self._weighs_evidence and not self._pools_once else []
            return nn.Sequential(*tuned_stages(config.frozen, weights), *pooling)
        smoothing = [Smoothing(config.smoothing or _SMALL_SMOOTHING)] if config.routing == "cosine" else []
        return nn.Sequential(*small_stages(shape, _SMALL_WIDTH, _SMALL_DEPTH), *smoothing)

    def _add_on(self, channels: int, n_groups: int) -> dict[str, nn.Module]:
        config = self.config
        if self._weighs_evidence:
            return {"add_on": Evidence(channels, n_groups, config.width, config.dropout)}
        add_on = convolution(channels, config.width, 1, bias=False)
        if config.routing == "distance":
            nn.init.xavier_normal_(add_on.weight)
        # Uncentred, all patches have a high cosine with one another.
        end = nn.BatchNorm2d(config.width, affine=False) if config.routing == "cosine" else nn.Sigmoid()
        return {"dropout": nn.Dropout2d(config.dropout), "add_on": add_on, "end": end}

    def _tree(self, body: nn.Module, shape: Shape, topology: int | list[Topology], n_groups: int = 0) -> ShownProtoTree:
        config = self.config
        features = nn.Sequential(OrderedDict(body=body, **self._add_on(shape_after(body, shape)[0], n_groups)))
        tree = ShownProtoTree(features, config.width, self.problem.n_outputs, topology, config.routing)
        tree.input_shape, tree.n_groups = shape, n_groups
        return tree

    @torch.no_grad()
    def _first_tree(self, rows: Rows, weights: bytes | None) -> ShownProtoTree:
        config, shape = self.config, rows.input_shape
        body = self._body(shape, weights).eval()
        if config.routing == "distance":
            return self._tree(body, shape, config.depth)
        twin = rows.device.twin(body)
        pooled, y = zip(*((twin(x).mean((2, 3)), y) for x, y in rows.sample(_SEARCHED_ROWS).chunks()), strict=True)
        seed = seed_from_classes(
            torch.cat(pooled).cpu(),
            torch.cat(y).cpu(),
            self.problem.n_outputs,
            config.depth,
            config.prototypes + 1,
            _LEAST_EVIDENCE_GROUP if self._weighs_evidence else LEAST_GROUP,
        )
        tree = self._tree(body, shape, [seed.topology], len(seed.group_leaves))
        if isinstance(add_on := tree.features.add_on, Evidence):
            plant_evidence(seed, tree, add_on)
        else:
            plant(seed, tree, cast(nn.Conv2d, add_on))
        return tree

    def fit(self, data: TrainingData, context: FitContext) -> Fit:
        config = self.config
        tree = self._first_tree(data.train, context.backbone_weights)
        # Seeded leaves wait until the forks have learned their part, or they would blur to cover for them.
        tree.epoch_rows = None if config.routing == "cosine" and config.anchor_at < 1 else data.train.n
        training = data if config.frozen else replace(data, train=augmented(data.train, config.augment))
        searched = torch.randperm(data.train.n)[:_SEARCHED_ROWS]
        context = replace(context, rows_to_score=context.rows_to_score + len(searched) + 3 * data.validation.n)

        free_epochs = max(1, round(config.epochs * config.anchor_at))
        if config.anchor_at < 1:
            train(tree, training, replace(config, epochs=free_epochs), context.deadline.share(config.anchor_at))
        else:
            context.train(tree, training, config)
        metrics = {"trained_val_accuracy": _accuracy(tree, data.validation)}
        prune(tree, config.prototypes)
        context.require_size(tree)
        metrics["pruned_val_accuracy"] = _accuracy(tree, data.validation)

        rows, cells = nearest_patches(tree, data.train.take(searched))
        anchor(tree, data.train, searched[rows], cells)
        metrics["projected_val_accuracy"] = _accuracy(tree, data.validation)
        if config.anchor_at < 1:
            tree.epoch_rows = data.train.n
            context.train(tree, training, replace(config, epochs=max(1, config.epochs - free_epochs)))
        release(tree)
        tree.keep_sources(context.training_images(searched[rows]), cells)
        with torch.no_grad():
            leaves = torch.cat([tree.chosen_leaves(x) for x, _ in data.validation.chunks()])
        metrics |= {"prototypes": len(cells), "path_length": float(tree.below.sum((0, 1))[leaves].mean())}
        return Fit(tree, metrics)


@torch.no_grad()
def _accuracy(tree: ProtoTree, rows: Rows) -> float:
    return sum(int((tree.eval()(x).argmax(1) == y).sum()) for x, y in rows.chunks()) / rows.n
