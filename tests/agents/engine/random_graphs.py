"""Generates random graphs of torch operations, with odd shapes and arbitrary strides."""

import functools
from random import Random

import torch
from torch.nn import functional

SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 64, 70, 128)
MAX_ELEMENT_COUNT = 6000

UNARY_FUNCTIONS = (
    *(torch.relu, torch.tanh, torch.sigmoid, torch.abs, torch.neg, torch.sin, torch.erf),
    *(functional.gelu, functional.silu, functional.elu, functional.softplus, torch.square),
    lambda x: x.clamp(-0.7, 0.4),
    lambda x: x.clamp(max=2).exp(),
    lambda x: (x * x + 1).log(),
    lambda x: (x * x + 0.5).rsqrt(),
    lambda x: 0.3 * x + 0.1,
    lambda x: x.detach(),
    lambda x: x.contiguous(),
    lambda x: x.double().mul(3).to(x.dtype),
)
BINARY_FUNCTIONS = (
    *(torch.add, torch.sub, torch.mul, torch.maximum, torch.minimum),
    lambda x, y: x / (y * y + 1),
    lambda x, y: x.lerp(y, 0.3),
    lambda x, y: torch.where(x > 0.123, x, y),
    lambda x, y: x * (y < 0.321),
    lambda x, y: 0.3 * x + 0.7 * y,
    lambda x, y: x * torch.ones_like(y),
)
DIM_FUNCTIONS = (
    *(torch.sum, torch.mean, torch.amax, torch.amin, torch.logsumexp),
    *(torch.softmax, torch.log_softmax, torch.cumsum),
    lambda x, dim: x.sum(dim, keepdim=True),
    lambda x, dim: x - x.mean(dim, keepdim=True),
    lambda x, dim: x.max(dim).values,
    lambda x, dim: x.gather(dim, x.argmin(dim, keepdim=True)),
    lambda x, dim: x.var(dim, correction=0),
    lambda x, dim: x.flip(dim),
    lambda x, dim: x.roll(2, dim),
    lambda x, dim: x.sort(dim=dim, stable=True).values,
    lambda x, dim: x.select(dim, -1),
    lambda x, dim: x.unsqueeze(dim),
    lambda x, dim: x.movedim(dim, -1),
    lambda x, dim: x.movedim(dim, 0).flatten(),
    lambda x, dim: x.chunk(2, dim)[-1],
    lambda x, dim: x.unfold(dim, min(3, x.shape[dim]), 2),
    lambda x, dim: x.repeat_interleave(2, dim),
)


class RandomGraph:
    """Call it with tensors like `inputs`. Each operation appends a value to a list."""

    def __init__(self, seed, operation_count):
        self._random, self._generator = Random(seed), torch.Generator().manual_seed(seed)
        self._sizes = self._random.choices(SIZES, k=3)
        self.inputs, self._steps, self._values, self._read_indices = [], [], [], set()
        self._add_input([self._sizes[0], self._select_size(self._sizes[0])])
        builders = [self._add_unary, self._add_binary, self._add_dim_function] * 3
        builders += [self._add_product] * 2 + [self._add_slice, self._add_reshape, self._add_cat]
        builders += [self._add_indexing, self._add_window, self._add_assignment, self._add_outer]
        for _ in range(operation_count):
            index = max(0, len(self._values) - 1 - int(self._random.expovariate(0.5)))
            if not self._values[index].ndim:
                index = self._add_step(lambda x: x[None], index)
            self._random.choice(builders)(index, self._values[index].shape)
        self._output_indices = [
            index
            for index in range(len(self._values))
            if index not in self._read_indices or self._random.random() < 0.1
        ]

    def __call__(self, *inputs):
        values, remaining_inputs = [], iter(inputs)
        for function, indices in self._steps:
            values.append(
                function(*(values[i] for i in indices)) if function else next(remaining_inputs)
            )
        return [values[index] for index in self._output_indices]

    def _add_input(self, shape):
        order = self._random.sample(range(len(shape)), len(shape))
        self.inputs.append(torch.randn([shape[dim] for dim in order], generator=self._generator))
        self._steps.append((None, ()))
        self._values.append(self.inputs[-1])
        inverse = [order.index(dim) for dim in range(len(shape))]
        return self._add_step(lambda x: x.permute(inverse), len(self._values) - 1)

    def _add_step(self, function, *indices):
        value = function(*(self._values[index] for index in indices))
        if value.numel() <= MAX_ELEMENT_COUNT:
            self._steps.append((function, indices))
            self._values.append(value)
            self._read_indices.update(indices)
        return len(self._values) - 1

    def _select_operand(self, shape):
        """Return the index of a value of this shape, which is a new input or an earlier value."""
        indices = [i for i, value in enumerate(self._values) if list(value.shape) == list(shape)]
        if indices and self._random.random() < 0.7:
            return self._random.choice(indices)
        return self._add_input(shape)

    def _select_dim(self, shape):
        return self._random.randrange(-len(shape), len(shape))

    def _select_size(self, multiplier):
        return min(self._random.choice(self._sizes), max(1, MAX_ELEMENT_COUNT // multiplier))

    def _add_unary(self, index, shape):
        self._add_step(self._random.choice(UNARY_FUNCTIONS), index)

    def _add_binary(self, index, shape):
        other_shape = [1 if self._random.random() < 0.25 else size for size in shape]
        operands = [index, self._select_operand(other_shape[self._random.choice((0, 0, 1)) :])]
        self._add_step(self._random.choice(BINARY_FUNCTIONS), *self._random.sample(operands, 2))

    def _add_outer(self, index, shape):
        function = self._random.choice(BINARY_FUNCTIONS)
        other = self._select_operand([self._select_size(shape.numel())])
        self._add_step(lambda x, y: function(x[..., None], y), index, other)

    def _add_dim_function(self, index, shape):
        function, dim = self._random.choice(DIM_FUNCTIONS), self._select_dim(shape)
        self._add_step(lambda x: function(x, dim), index)

    def _add_product(self, index, shape):
        batch_shape = shape[:-2] if self._random.random() < 0.5 else torch.Size()
        size = self._select_size(batch_shape.numel() * shape[-1])
        other = self._select_operand([*batch_shape, shape[-1], size])
        self._add_step(lambda x, y: x @ y / shape[-1] ** 0.5, index, other)

    def _add_slice(self, index, shape):
        slices = tuple(
            slice(self._random.randrange(size) // 2, None, self._random.choice((1, 1, 2, 3)))
            for size in shape
        )
        self._add_step(lambda x: x[slices], index)

    def _add_reshape(self, index, shape):
        size = self._random.choice([n for n in SIZES if shape.numel() % n == 0])
        self._add_step(lambda x: x.reshape(size, -1), index)

    def _add_cat(self, index, shape):
        function = functools.partial(
            self._random.choice((torch.cat, torch.stack)), dim=self._select_dim(shape)
        )
        self._add_step(lambda x, y: function([x, y]), index, self._select_operand(shape))

    def _add_assignment(self, index, shape):
        dim = self._select_dim(shape)

        def assign_slices(x, y):
            result = x.clone()
            result.select(dim, 0).copy_(y.select(dim, -1))
            result[..., ::2] += y[..., ::2]
            return result

        self._add_step(assign_slices, index, self._select_operand(shape))

    def _add_indexing(self, index, shape):
        dim = self._select_dim(shape)

        def get_indices(y):
            return (y.detach() * 3).floor().long() % shape[dim]

        function = self._random.choice(
            (
                lambda x, y: x.gather(dim, get_indices(y)),
                lambda x, y: x.scatter_add(dim, get_indices(y), y),
                lambda x, y: x.scatter(dim, get_indices(y).narrow(dim, 0, 1), 0.5),
                lambda x, y: x.index_select(dim, get_indices(y).flatten()[:5]),
                lambda x, y: x.movedim(dim, 0)[-1 - get_indices(y).flatten()[:9]],
            )
        )
        self._add_step(function, index, self._add_input(shape))

    def _add_window(self, index, shape):
        channels, height, width = (1, 1, *shape)[-3:]
        choose = self._random.choice
        sizes = min(height, choose((1, 2, 3))), min(width, choose((2, 3, 4)))
        settings = {
            "stride": (choose((1, 2)), choose((1, 1, 3))),
            "padding": [choose((0, size // 2)) for size in sizes],
        }
        index = self._add_step(lambda x: x.reshape(-1, channels, height, width), index)
        if pool := choose((functional.max_pool2d, functional.avg_pool2d, None, None)):
            self._add_step(lambda x: pool(x, sizes, **settings), index)
            return
        weight_count = channels * sizes[0] * sizes[1]
        if weight_count <= MAX_ELEMENT_COUNT:
            weight = self._select_operand([self._select_size(weight_count), channels, *sizes])
            self._add_step(
                lambda x, y: functional.conv2d(x, y, **settings) / weight_count**0.5, index, weight
            )
