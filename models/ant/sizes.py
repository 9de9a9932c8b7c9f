"""The parameters of an ANT before it grows, counted without building it."""

import math

from treetune.inputs.problem import Problem
from treetune.models.ant.config import NEED_IMAGES, SOLVER_WIDTH, ANTConfig
from treetune.models.settings.dense_layout import DenseLayout


def root_parameters(config: ANTConfig, problem: Problem) -> int:
    shape: tuple[int, ...]
    if problem.image_shape:
        total, shape = 0, config.input_shape(problem)
    else:
        layout = DenseLayout.of(problem)
        total, shape = layout.embedding_parameters(config), (layout.embedding_width(config),)
    for n_before in range(0 if config.transformer == "none" else config.root_depth):
        count = _convolutions if config.transformer in NEED_IMAGES else _dense
        size, shape = count(config, shape, n_before)
        total += size
    d_in = shape[0] if config.solver == "gap" else math.prod(shape)
    if config.solver == "mlp":
        return total + (d_in + 1) * SOLVER_WIDTH + (SOLVER_WIDTH + 1) * problem.n_outputs
    return total + (d_in + 1) * problem.n_outputs


def _dense(config: ANTConfig, shape: tuple[int, ...], n_before: int) -> tuple[int, tuple[int, ...]]:
    n_layers = 2 if config.transformer == "residual" and n_before else 1
    return n_layers * (math.prod(shape) + 1) * config.width, (config.width,)


def _convolutions(config: ANTConfig, shape: tuple[int, ...], n_before: int) -> tuple[int, tuple[int, ...]]:
    (channels, *sides), width, kernel = shape, config.width, config.kernel
    a_channel = 2 if config.batch_norm else 1
    if config.transformer == "conv":
        kernel = min(kernel, *sides)
        size, sides = width * (channels * kernel**2 + a_channel), [side - kernel + 1 for side in sides]
    elif config.transformer == "double_conv":
        size = width * ((channels + width) * kernel**2 + 2 * a_channel)
        sides = [side + 2 * (1 - kernel % 2) for side in sides]  # an even kernel's padding adds a pixel
    else:
        size = 11 * width**2 if n_before else width * (9 * channels + a_channel)
    if config.pools(n_before) and min(sides) >= 2:
        sides = [side // 2 for side in sides]
    return size, (width, *sides)
