"""Optimizers, gradient clipping and learning-rate schedules."""

from fusile.optim.clipping import clip_by_norm, clip_by_value, global_norm
from fusile.optim.optimizer import Optimizer
from fusile.optim.rules import SGD, Adam, AdamW, RMSProp
from fusile.optim.schedules import CosineDecay, ExponentialDecay, LinearDecay, Warmup

__all__ = [
    "Optimizer",
    "SGD",
    "Adam",
    "AdamW",
    "RMSProp",
    "clip_by_norm",
    "clip_by_value",
    "global_norm",
    "CosineDecay",
    "ExponentialDecay",
    "LinearDecay",
    "Warmup",
]
