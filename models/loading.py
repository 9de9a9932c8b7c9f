"""The way from a saved model to live torch modules."""

import json
from collections import defaultdict
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.inputs.shards.rows import chunks_of
from treetune.models.answers.likeness import summaries
from treetune.models.model import Model
from treetune.models.reading import FeatureCache
from treetune.models.registry import family_of
from treetune.models.saved import SavedMember, SavedModel
from treetune.models.training.stacked.answering import MOST_ROWS, StackedModules
from treetune.models.vision.pretrained import FeatureExtractor


def load_member(member: SavedMember, problem: Problem) -> Model:
    """Build the member's modules by its family's learner, and fill them with its weights."""
    family = family_of(member.family, member.config)
    config = family.configure(member.config)
    learner = family.learner(config, problem)
    with torch.random.fork_rng(devices=[]):  # building draws weights; the caller's seed is not ours to use
        tree = learner.build(member.structure)
        model = Model(member.family, config, learner.scaling(), tree, family.frozen_backbone(config))
    model.load_state_dict(safetensors.torch.load(member.weights))
    return model.eval()


class LoadedModel:
    """A saved model's members and frozen backbones as modules, which answer encoded rows or images.

    A `cache` keeps the backbones' features of `x`, for other calls or for other models of the same job.

    Raises:
        InputError: The weights are damaged.
    """

    def __init__(self, saved: SavedModel) -> None:
        self.saved = saved
        self._stacks: list[tuple[list[int], StackedModules]] = []
        try:
            self.members = [load_member(member, saved.problem) for member in saved.members]
            backbones = {member.backbone for member in self.members if member.backbone}
            self._extractors = {
                backbone: FeatureExtractor(backbone, saved.backbones[backbone.key]) for backbone in backbones
            }
        except (SafetensorError, RuntimeError) as error:  # the second, if they do not fit the config
            raise InputError(f"The model's weights are damaged: {error}") from error

    def predict(
        self, x: NDArray[Any], inference: str | None = None, cache: FeatureCache | None = None
    ) -> NDArray[np.float64]:
        """Return the members' weighted mean, [N, outputs]."""
        cache = {} if cache is None else cache
        total = np.zeros((len(x), self.saved.problem.n_outputs))
        shares = dict(enumerate(self.saved.shares))
        for numbers, stack in self._stacks if len(x) <= MOST_ROWS and inference is None else ():
            total += np.tensordot([shares.pop(number) for number in numbers], stack(x), axes=1)
        for number, share in shares.items():
            member = self.members[number]
            total += share * member.predict(self._inputs(member, x, cache), inference)
        return total

    def stack_members(self, probes: NDArray[Any]) -> None:
        """From now on, let members of one shape answer a few rows as one model, if that gives `probes` the same."""
        alike = defaultdict(list)
        for number, (member, module) in enumerate(zip(self.saved.members, self.members, strict=True)):
            shapes = [tuple(tensor.shape) for tensor in module.state_dict().values()]
            alike[json.dumps([member.family, member.config, shapes])].append(number)
        for numbers in alike.values():
            if numbers[1:] and (stack := StackedModules.if_alike([self.members[each] for each in numbers], probes)):
                self._stacks.append((numbers, stack))

    def predict_each(self, x: NDArray[Any], cache: FeatureCache | None = None) -> NDArray[np.float64]:
        """Return each member's own probabilities or values, [members, N, outputs]."""
        cache = {} if cache is None else cache
        return np.array([member.predict(self._inputs(member, x, cache)) for member in self.members])

    def predict_heads(self, x: NDArray[Any], cache: FeatureCache) -> NDArray[np.float64]:
        """Return those of each head, [N, heads of all members, outputs]."""
        return np.concatenate([member.predict_heads(self._inputs(member, x, cache)) for member in self.members], axis=1)

    def matches_nothing(self, x: NDArray[Any], cache: FeatureCache) -> NDArray[np.bool_]:
        """Mark the images that are unlike all training images. The model must know its images."""
        likeness = self.saved.likeness or {}
        member = next(each for each in self.members if each.backbone and each.backbone.key in likeness)
        assert member.backbone is not None
        chunks = chunks_of(self._inputs(member, x, cache))
        vectors = np.concatenate([summaries(chunk, member.backbone.class_token) for chunk in chunks])
        return likeness[member.backbone.key].matches_nothing(vectors)

    def lens(self, member: Model) -> torch.nn.Module:
        """Return all that lies between a row or image and a member's tree."""
        if member.backbone is None:
            return torch.nn.Sequential(member.scaling.encoder)
        return torch.nn.Sequential(self._extractors[member.backbone], member.scaling.encoder)

    def _inputs(self, member: Model, x: NDArray[Any], cache: FeatureCache) -> NDArray[Any]:
        """Return what `member` takes: `x` itself, or its backbone's features of `x`."""
        if member.backbone is None:
            return x
        if member.backbone not in cache:
            cache[member.backbone] = self._extractors[member.backbone].extract(x)
        return cache[member.backbone]
