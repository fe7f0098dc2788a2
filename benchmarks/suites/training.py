"""One compiled SGD step of three small models, each written once for every engine."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.array_function import Array, floats, generate
from benchmarks.checking import WrongResultError, check, widen
from benchmarks.definitions import Case, Measurement, Section
from benchmarks.engines import Engine, NumPy
from benchmarks.suites.fused import gelu, layernorm, softmax
from benchmarks.timing import median_time

LEARNING_RATE = 0.1
CLASSES = 10
WIDTH, HEADS, BLOCKS = 128, 4, 2
ENGINES = ("torch", "torch.compile", "jax", "fusile")

Shape = tuple[int, ...]


def classifier(engine: Engine, parameters: Sequence[Array], x: Array) -> Array:
    """A 784-256-10 tanh network."""
    hidden_weights, hidden_bias, weights, bias = parameters
    return engine.xp.tanh(x @ hidden_weights + hidden_bias) @ weights + bias


def cnn(engine: Engine, parameters: Sequence[Array], x: Array) -> Array:
    """Two rounds of 3x3 convolution, ReLU and pooling, then a dense layer."""
    xp = engine.xp
    for filters, bias in (parameters[0:2], parameters[2:4]):
        x = engine.conv(x, filters, 1, 1) + bias[:, None, None]
        x = engine.max_pool(xp.where(x > 0, x, 0.0), 2)
    return xp.reshape(x, (x.shape[0], -1)) @ parameters[4] + parameters[5]


def transformer(engine: Engine, parameters: Sequence[Array], x: Array) -> Array:
    """Pre-norm encoder blocks, a mean over the tokens, and a dense layer."""
    xp = engine.xp
    batch, length, _ = x.shape
    for block in range(BLOCKS):
        scale, shift, to_queries, to_keys, to_values, mix = parameters[10 * block :][:6]
        normal = layernorm(xp, x, 1 + scale, shift)
        queries, keys, values = [
            xp.permute_dims(xp.reshape(normal @ weights, (batch, length, HEADS, -1)), (0, 2, 1, 3))
            for weights in (to_queries, to_keys, to_values)
        ]
        heads = softmax(xp, queries @ keys.mT * (WIDTH // HEADS) ** -0.5) @ values
        x = x + xp.reshape(xp.permute_dims(heads, (0, 2, 1, 3)), x.shape) @ mix

        scale, shift, expand, contract = parameters[10 * block + 6 :][:4]
        x = x + gelu(xp, layernorm(xp, x, 1 + scale, shift) @ expand) @ contract
    return xp.mean(x, axis=1) @ parameters[-1]


@dataclass(frozen=True)
class Training:
    """A model with the shapes of its parameters and of one batch."""

    model: Callable[[Engine, Sequence[Array], Array], Array]
    parameter_shapes: Sequence[Shape]
    batch_shape: Shape

    def loss(self, engine: Engine, parameters: Sequence[Array], x: Array, labels: Array) -> Array:
        """Return the mean cross-entropy against one-hot `labels`."""
        xp = engine.xp
        logits = self.model(engine, parameters, x)
        shifted = logits - xp.max(logits, axis=1, keepdims=True)
        return xp.mean(xp.log(xp.sum(xp.exp(shifted), axis=1)) - xp.sum(shifted * labels, axis=1))

    def measure(self, engine: Engine, budget: float) -> Measurement:
        """Time a step that returns the loss and the new parameters."""
        shapes = [self.batch_shape, *self.parameter_shapes]
        x, *draws = generate([floats(*shape) for shape in shapes])
        parameters = [draw / math.sqrt(_fan_in(draw.shape)) for draw in draws]
        labels = np.eye(CLASSES, dtype=np.float32)[np.arange(len(x)) % CLASSES]
        value_and_grad = engine.value_and_grad(lambda *arguments: self.loss(engine, *arguments))

        def step(parameters: list[Array], x: Array, labels: Array) -> list[Array]:
            loss, gradients = value_and_grad(parameters, x, labels)
            pairs = zip(parameters, gradients)
            return [loss, *[old - LEARNING_RATE * gradient for old, gradient in pairs]]

        compiled = engine.compile(step)
        arguments = list(map(engine.asarray, parameters)), engine.asarray(x), engine.asarray(labels)
        self._check(compiled(*arguments), parameters, x, labels)
        return Measurement(median_time(lambda: engine.finish(compiled(*arguments)), budget))

    def _check(self, result: list[Array], parameters: list[Array], x: Array, labels: Array) -> None:
        """Check the loss, and the gradient by a float64 difference in a random direction."""
        generator = np.random.default_rng(1)
        directions = [generator.standard_normal(old.shape) for old in parameters]

        def loss_at(distance: float) -> float:
            moved = [old + distance * way for old, way in zip(parameters, directions)]
            return self.loss(NumPy(), moved, widen(x), labels)

        ahead, behind = loss_at(1e-7), loss_at(-1e-7)
        check(result[0], ahead)
        updated = map(np.asarray, result[1:])
        gradients = [(widen(old) - new) / LEARNING_RATE for old, new in zip(parameters, updated)]
        slope = sum(np.sum(gradient * way) for gradient, way in zip(gradients, directions))
        norm = math.sqrt(sum(np.sum(gradient**2) for gradient in gradients))
        expected = (ahead - behind) / 2e-7
        if not abs(slope - expected) <= 5e-3 * norm:
            raise WrongResultError(f"the gradient gives a slope of {slope}, expected {expected}")


def _fan_in(shape: Shape) -> int:
    return math.prod(shape[1:]) if len(shape) == 4 else shape[0]


_NORM = [(WIDTH,), (WIDTH,)]
_BLOCK = [*_NORM, *[(WIDTH, WIDTH)] * 4, *_NORM, (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]

CLASSIFIER = Training(classifier, [(784, 256), (256,), (256, CLASSES), (CLASSES,)], (128, 784))
CNN = Training(
    cnn,
    [(16, 1, 3, 3), (16,), (32, 16, 3, 3), (32,), (32 * 7 * 7, CLASSES), (CLASSES,)],
    (64, 1, 28, 28),
)
TRANSFORMER = Training(transformer, [*_BLOCK * BLOCKS, (WIDTH, CLASSES)], (8, 64, WIDTH))

SUITE = (
    Section(
        "Training step",
        ENGINES,
        (
            Case("classifier", CLASSIFIER.measure, target="1.5x"),
            Case("cnn", CNN.measure, target="1.0x"),
            Case("transformer", TRANSFORMER.measure, target="1.0x"),
        ),
        remark="Norms, softmax and the update are written out, so eager PyTorch does not use its "
        "fused layers.",
    ),
)
