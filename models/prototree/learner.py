"""Trains a ProtoTree, prunes it, and ties its prototypes to training patches."""

from collections import OrderedDict
from dataclasses import replace
from typing import Any, cast

import torch
from torch import nn

from treetune.models.base.learner import Fit, FitContext, Learner
from treetune.models.prototree.config import ProtoTreeConfig
from treetune.models.prototree.evidence import Evidence
from treetune.models.prototree.explaining import ProtoTreeExplainer
from treetune.models.prototree.learning.planting import plant_evidence, plant_linear, plant_on_patches
from treetune.models.prototree.learning.projection import anchor, nearest_patches, release
from treetune.models.prototree.learning.pruning import prune
from treetune.models.prototree.learning.seeding import LEAST_GROUP, Seed, seed_from_classes
from treetune.models.prototree.pooling import Smoothing, Windows
from treetune.models.prototree.shown import ShownProtoTree
from treetune.models.prototree.topology import Topology, from_json
from treetune.models.prototree.tree import ProtoTree
from treetune.models.training.encoder import Encoder
from treetune.models.training.loop import train
from treetune.models.training.rows import Rows, TrainingData
from treetune.models.vision.image_encoding import ImageEncoder, augmented, patch_encoder
from treetune.models.vision.layers import Shape, convolution, shape_after
from treetune.models.vision.pretrained import tuned_stages
from treetune.models.vision.scratch_networks import small_stages

_SMALL_WIDTH = 32
_SMALL_DEPTH = 3
_SMALL_SMOOTHING = 3
_SEARCHED_ROWS = 5_000
_VALIDATION_PASSES = 3
_TUNING_RATE = 0.01  # of pretrained stages, as the paper's 1e-5 is to its 1e-3
_LEAST_EVIDENCE_GROUP = 100  # the discriminants of smaller parts of a class are mostly noise


class ProtoTreeLearner(Learner[ProtoTreeConfig]):
    """The learner of a ProtoTree, whose features are a body of convolutions and then the paper's add-on layers."""

    explainer = ProtoTreeExplainer

    def encoder(self) -> Encoder:
        if self.config.frozen is None:
            return ImageEncoder(self.problem, self.config)
        return patch_encoder(self.config.frozen, Windows(self.config.smoothing) if self._encoder_pools else None)

    def build(self, structure: dict[str, Any]) -> ShownProtoTree:
        input_shape = tuple(structure["input_shape"])
        body = self._body(input_shape, weights=None)
        tree = self._tree(body, input_shape, [from_json(structure["topology"])], structure["n_groups"])
        tree.allocate_sources(self.problem.image_shape or ())
        return tree

    def fit(self, data: TrainingData, context: FitContext) -> Fit:
        """Train with free prototypes, prune, project, and train on with anchored ones if the config asks for it."""
        config = self.config
        tree = self._first_tree(data.train, context.backbone_weights)
        training = data if config.frozen else replace(data, train=augmented(data.train, config.augment))
        searched = torch.randperm(data.train.n)[:_SEARCHED_ROWS]
        rows_to_score = len(searched) + _VALIDATION_PASSES * data.validation.n
        context = replace(context, rows_to_score=context.rows_to_score + rows_to_score)

        self._train_free(tree, training, context)
        metrics = {"trained_val_accuracy": _accuracy(tree, data.validation)}

        prune(tree, config.prototypes)
        context.require_size(tree)
        metrics["pruned_val_accuracy"] = _accuracy(tree, data.validation)

        among_searched, cells = nearest_patches(tree, data.train.take(searched))
        sources = searched[among_searched]
        anchor(tree, data.train, sources, cells)
        metrics["projected_val_accuracy"] = _accuracy(tree, data.validation)

        if config.trains_anchored:
            self._train_anchored(tree, training, context)
        release(tree)
        tree.keep_sources(context.training_images(sources), cells)
        metrics["prototypes"] = len(cells)
        metrics["path_length"] = _mean_path_length(tree, data.validation)
        return Fit(tree, metrics)

    def _train_free(self, tree: ProtoTree, data: TrainingData, context: FitContext) -> None:
        config = self.config
        # Seeded leaves wait until the forks have learned their part, or they would blur to cover for them.
        leaves_wait = config.routing == "cosine" and config.trains_anchored
        tree.epoch_rows = None if leaves_wait else data.train.n
        if config.trains_anchored:
            train(tree, data, replace(config, epochs=config.free_epochs), context.deadline.share(config.anchor_at))
        else:
            context.train(tree, data, config)

    def _train_anchored(self, tree: ProtoTree, data: TrainingData, context: FitContext) -> None:
        tree.epoch_rows = data.train.n
        epochs_left = max(1, self.config.epochs - self.config.free_epochs)
        context.train(tree, data, replace(self.config, epochs=epochs_left))

    @torch.no_grad()
    def _first_tree(self, rows: Rows, weights: bytes | None) -> ShownProtoTree:
        """Build the paper's full tree or, for cosine routing, one that is seeded from the classes."""
        input_shape = rows.input_shape
        body = self._body(input_shape, weights).eval()
        if self.config.routing == "distance":
            tree = self._tree(body, input_shape, self.config.depth)
            if self.config.frozen:
                tree.body_rate = _TUNING_RATE
                plant_on_patches(tree, cast(nn.Conv2d, tree.features.add_on), rows)
            return tree
        seed = self._seed(body, rows)
        tree = self._tree(body, input_shape, [seed.topology], n_groups=len(seed.group_leaves))
        add_on = tree.features.add_on
        if isinstance(add_on, Evidence):
            plant_evidence(seed, tree, add_on)
        else:
            plant_linear(seed, tree, cast(nn.Conv2d, add_on))
        return tree

    def _seed(self, body: nn.Module, rows: Rows) -> Seed:
        """Find how alike the classes look to `body`, from each image's mean patch."""
        body_on_device = rows.device.twin(body)
        mean_patches = []
        classes = []
        for x, y in rows.sample(_SEARCHED_ROWS).chunks():
            mean_patches.append(body_on_device(x).mean((2, 3)))
            classes.append(y)
        return seed_from_classes(
            torch.cat(mean_patches).cpu(),
            torch.cat(classes).cpu(),
            self.problem.n_outputs,
            self.config.depth,
            max_leaves=self.config.prototypes + 1,
            least_group=_LEAST_EVIDENCE_GROUP if self.config.weighs_evidence else LEAST_GROUP,
        )

    def _tree(
        self, body: nn.Module, input_shape: Shape, shape: int | list[Topology], n_groups: int = 0
    ) -> ShownProtoTree:
        channels = shape_after(body, input_shape)[0]
        features = nn.Sequential(OrderedDict(body=body, **self._add_on_layers(channels, n_groups)))
        return ShownProtoTree(
            features,
            self.config.width,
            self.problem.n_outputs,
            shape,
            self.config.routing,
            input_shape=input_shape,
            n_groups=n_groups,
        )

    def _body(self, input_shape: Shape, weights: bytes | None) -> nn.Sequential:
        """Build the small network, or a pretrained one's tuned stages, and the pooling after it."""
        config = self.config
        if config.frozen:
            body = nn.Sequential(*tuned_stages(config.frozen, weights))
            if config.weighs_evidence and not self._encoder_pools:
                body.append(Windows(config.smoothing))
        else:
            body = nn.Sequential(*small_stages(input_shape, _SMALL_WIDTH, _SMALL_DEPTH))
            if config.routing == "cosine":
                body.append(Smoothing(config.smoothing or _SMALL_SMOOTHING))
        return body

    def _add_on_layers(self, channels: int, n_groups: int) -> dict[str, nn.Module]:
        """Build, by name, the layers that take the body's `channels` to a prototype's."""
        config = self.config
        if config.weighs_evidence:
            return {"add_on": Evidence(channels, n_groups, config.width, config.dropout)}
        hidden = {"hidden": nn.Sequential(convolution(channels, config.hidden, 1), nn.ReLU())} if config.hidden else {}
        add_on = convolution(config.hidden or channels, config.width, 1, bias=False)
        end: nn.Module
        if config.routing == "distance":
            nn.init.xavier_normal_(add_on.weight)
            end = nn.Sigmoid()
        else:
            end = nn.BatchNorm2d(config.width, affine=False)  # uncentred, all patches have a high cosine
        return {"dropout": nn.Dropout2d(config.dropout), **hidden, "add_on": add_on, "end": end}

    @property
    def _encoder_pools(self) -> bool:
        """Whether pooling belongs to the encoder, whose output is cached. It can if nothing before it trains."""
        return self.config.weighs_evidence and not self.config.tuned_stages


@torch.no_grad()
def _accuracy(tree: ProtoTree, rows: Rows) -> float:
    tree.eval()
    return sum(int((tree(x).argmax(1) == y).sum()) for x, y in rows.chunks()) / rows.n


@torch.no_grad()
def _mean_path_length(tree: ProtoTree, rows: Rows) -> float:
    """Count the forks on the greedy path of an average row."""
    leaves = torch.cat([tree.chosen_leaves(x) for x, _ in rows.chunks()])
    leaf_depths = tree.below.sum((0, 1))
    return float(leaf_depths[leaves].mean())
