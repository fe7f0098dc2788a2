"""The optimizers, with PyTorch's update rules and defaults."""

from __future__ import annotations

from typing import Any

import fusile as fx
from fusile.lazy.array import Array
from fusile.optim.optimizer import Optimizer
from fusile.optim.schedules import Schedule


class SGD(Optimizer):
    """Gradient descent, with optional momentum. ``weight_decay`` is added to the gradient."""

    def __init__(
        self,
        parameters: Any,
        lr: float | Schedule = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(parameters, lr, ["velocity"] if momentum else [])
        _check_fractions(momentum=momentum)
        self.momentum, self.weight_decay, self.nesterov = momentum, weight_decay, nesterov

    def update(self, parameter: Array, gradient: Array, lr: Array, *slots: Array) -> Array:
        """Step along the gradient, or along the velocity."""
        gradient = _decayed(gradient, parameter, self.weight_decay)
        if _has_velocity(self.momentum, slots):
            [velocity] = slots
            velocity[...] = self.momentum * velocity + gradient
            gradient = gradient + self.momentum * velocity if self.nesterov else velocity
        return parameter - lr * gradient


class Adam(Optimizer):
    """Steps scaled by running means of the gradient and its square.

    ``weight_decay`` is added to the gradient; see `AdamW` for the decoupled form.
    """

    def __init__(
        self,
        parameters: Any,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, lr, ["mean", "square"])
        _check_fractions(beta1=betas[0], beta2=betas[1])
        self.betas, self.eps, self.weight_decay = tuple(betas), eps, weight_decay

    def update(self, parameter: Array, gradient: Array, lr: Array, *slots: Array) -> Array:
        """Step along the scaled mean."""
        gradient = _decayed(gradient, parameter, self.weight_decay)
        return parameter - self._change(gradient, lr, *slots)

    def _change(self, gradient: Array, lr: Array, mean: Array, square: Array) -> Array:
        first, second = self.betas
        mean[...] = first * mean + (1 - first) * gradient
        square[...] = second * square + (1 - second) * gradient * gradient
        # Both means start at zero, which these scalars make up for.
        rate = (lr / (1 - float(first) ** self.steps)).astype(lr.dtype)
        correction = fx.rsqrt(1 - float(second) ** self.steps).astype(lr.dtype)
        return rate * mean / (fx.sqrt(square) * correction + self.eps)


class AdamW(Adam):
    """`Adam` whose ``weight_decay`` shrinks the parameters directly."""

    def __init__(
        self,
        parameters: Any,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(parameters, lr, betas, eps, weight_decay)

    def update(self, parameter: Array, gradient: Array, lr: Array, *slots: Array) -> Array:
        """Shrink the parameter, and step as Adam does."""
        return parameter * (1 - lr * self.weight_decay) - self._change(gradient, lr, *slots)


class RMSProp(Optimizer):
    """Steps divided by the root of a running mean, at rate ``alpha``, of the squared gradient."""

    def __init__(
        self,
        parameters: Any,
        lr: float | Schedule = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
    ) -> None:
        super().__init__(parameters, lr, ["square", "velocity"] if momentum else ["square"])
        _check_fractions(alpha=alpha, momentum=momentum)
        self.alpha, self.eps, self.weight_decay, self.momentum = alpha, eps, weight_decay, momentum

    def update(self, parameter: Array, gradient: Array, lr: Array, *slots: Array) -> Array:
        """Step along the scaled gradient, or along its velocity."""
        gradient, square = _decayed(gradient, parameter, self.weight_decay), slots[0]
        square[...] = self.alpha * square + (1 - self.alpha) * gradient * gradient
        direction = gradient / (fx.sqrt(square) + self.eps)
        if _has_velocity(self.momentum, slots[1:]):
            slots[1][...] = direction = self.momentum * slots[1] + direction
        return parameter - lr * direction


def _has_velocity(momentum: float, slots: tuple[Array, ...]) -> bool:
    if momentum and not slots:
        raise ValueError("this optimizer was made without momentum; make a new one to turn it on")
    return bool(slots)


def _decayed(gradient: Array, parameter: Array, weight_decay: float) -> Array:
    return gradient + weight_decay * parameter if weight_decay else gradient


def _check_fractions(**values: float) -> None:
    for name, value in values.items():
        if not 0 <= value < 1:
            raise ValueError(f"{name} must be at least 0 and less than 1, not {value}")
