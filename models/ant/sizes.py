"""The parameters of an ANT before it grows, counted without building it. Imports no torch."""

import math

from treetune.inputs.problem import Problem
from treetune.models.ant.config import NEED_IMAGES, SOLVER_WIDTH, ANTConfig
from treetune.models.settings.dense_layout import N_VALUES, N_WAVES, DenseLayout
from treetune.models.settings.derived_layout import with_derived

_Shape = tuple[int, ...]


def root_parameters(config: ANTConfig, problem: Problem) -> int:
    """Count the parameters of the stem, the root's transformers and its solver, as `Parts` would build them."""
    if config.linear:
        return _linear_parameters(config, problem)
    total, shape = _stem(config, problem)
    count_transformer = _convolutions if config.transformer in NEED_IMAGES else _dense
    for n_before, width in enumerate(config.root_widths):
        size, shape = count_transformer(config, shape, width, n_before)
        total += size
    return total + _solver(config, shape, problem.n_outputs)


def linear_inputs(config: ANTConfig, layout: DenseLayout) -> tuple[int, int]:
    """Count the inputs that a linear ANT weights, and the codes that it has scores for."""
    n_numbers, _, n_indicators, _ = layout.widths
    per_number = 1 + {"none": 0, "periodic": N_WAVES, "bins": config.n_bins}[config.embedding]
    n_value_codes = n_numbers * (N_VALUES + 1) if config.exact_values else 0
    return n_numbers * per_number + n_indicators, layout.n_embedded_values + n_value_codes


def _linear_parameters(config: ANTConfig, problem: Problem) -> int:
    layout = DenseLayout.of(with_derived(problem, config))
    of_waves = 2 * N_WAVES * len(layout.numbers) if config.embedding == "periodic" else 0
    return (sum(linear_inputs(config, layout)) + 1) * problem.n_outputs + of_waves


def _stem(config: ANTConfig, problem: Problem) -> tuple[int, _Shape]:
    """Return the stem's parameters, and the shape of its output."""
    if problem.image_shape:
        return 0, config.input_shape(problem)
    layout = DenseLayout.of(with_derived(problem, config))
    return layout.embedding_parameters(config), (layout.embedding_width(config),)


def _dense(config: ANTConfig, shape: _Shape, width: int, n_before: int) -> tuple[int, _Shape]:
    """Return a dense transformer's parameters, and the shape of its output."""
    d_in = math.prod(shape)
    if config.transformer == "residual" and n_before:
        return (d_in + 1) * width + (width + 1) * d_in, shape
    return (d_in + 1) * width, (width,)


def _convolutions(config: ANTConfig, shape: _Shape, width: int, n_before: int) -> tuple[int, _Shape]:
    """Return a convolutional transformer's parameters, and the shape of its output."""
    channels, *sides = shape
    kernel = config.kernel
    per_channel = 2 if config.batch_norm else 1  # a scale and a shift, or a bias
    if config.transformer == "conv":
        kernel = min(kernel, *sides)
        size = width * (channels * kernel**2 + per_channel)
        sides = [side - kernel + 1 for side in sides]
    elif config.transformer == "double_conv":
        size = width * ((channels + width) * kernel**2 + 2 * per_channel)
        if kernel % 2 == 0:  # the padding of each convolution adds a pixel
            sides = [side + 2 for side in sides]
    elif n_before:  # a bottleneck, with kernels of 1, 3 and 1
        size = (2 * channels + 9 * width) * width
        width = channels
    else:
        size = width * (9 * channels + per_channel)
    if config.pools(n_before) and min(sides) >= 2:
        sides = [side // 2 for side in sides]
    return size, (width, *sides)


def _solver(config: ANTConfig, shape: _Shape, n_outputs: int) -> int:
    d_in = shape[0] if config.solver == "gap" else math.prod(shape)
    if config.solver == "mlp":
        return (d_in + 1) * SOLVER_WIDTH + (SOLVER_WIDTH + 1) * n_outputs
    return (d_in + 1) * n_outputs
