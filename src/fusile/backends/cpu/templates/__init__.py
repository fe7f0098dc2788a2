"""Matmul, convolution and attention.

Each is a *driver* that walks blocks, and calls small routines through addresses among its
parameters: register tiles, packing, and the fused epilogue. Drivers and routines know no sizes, so
they are compiled once for a whole model.
"""

from __future__ import annotations

from fusile.backends.cpu.kernels import Launch
from fusile.backends.cpu.templates.attention_launch import launch_attention
from fusile.backends.cpu.templates.depthwise_launch import launch_depthwise
from fusile.backends.cpu.templates.product_launch import launch_product, packed_constant
from fusile.backends.cpu.templates.small_products import (
    launch_small_products,
    suits_small_products,
)
from fusile.backends.cpu.templates.winograd_launch import (
    launch_winograd,
    suits_winograd,
    transformed_constant,
)
from fusile.fusion.loops import Tuning
from fusile.fusion.steps import TemplateStep
from fusile.ir import primitives
from fusile.passes.contractions import is_depthwise


def pack_weights(step: TemplateStep, narrows: bool) -> None:
    """Pack a step's constant weights now, which `launches_for` would do between its compiles."""
    if suits_winograd(step):
        transformed_constant(step)
    elif step.node.primitive is not primitives.attention and not is_depthwise(step.node):
        packed_constant(step, narrows and step.node.primitive is primitives.matmul)


def launches_for(step: TemplateStep, tuning: Tuning) -> list[Launch]:
    """The launches that run a template step."""
    if step.node.primitive is primitives.attention:
        return [launch_attention(step, tuning)]
    if is_depthwise(step.node):
        return [launch_depthwise(step, tuning)]
    if suits_winograd(step):
        return launch_winograd(step, tuning)
    if suits_small_products(step, tuning):
        return [launch_small_products(step, tuning)]
    return launch_product(step, tuning)
