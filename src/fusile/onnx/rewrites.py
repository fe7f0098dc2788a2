"""Changes to a graph's list of nodes, made before it is traced."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from fusile.onnx.structure import Node


def needed(nodes: Sequence[Node], outputs: Sequence[str]) -> list[Node]:
    """The nodes that the outputs depend on."""
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if any(name in wanted for name in node.outputs if name):
            wanted.update(node.reads())
            kept.append(node)
    return kept[::-1]


def fold_batch_norms(
    nodes: list[Node], outputs: Sequence[str], constants: Collection[str]
) -> list[Node]:
    """Let a convolution's constant weights take in the batch normalisation that follows it."""
    if not any(node.op == "BatchNormalization" for node in nodes):
        return nodes
    uses = Counter([*outputs, *(name for node in nodes for name in node.reads())])
    convolutions = {node.outputs[0]: node for node in nodes if node.op == "Conv"}
    fixed = _fixed_names(nodes, constants)
    result = []
    for node in nodes:
        conv = convolutions.get(node.inputs[0]) if _is_plain_batch_norm(node) else None
        if conv and uses[node.inputs[0]] == 1 and fixed >= {*conv.inputs[1:], *node.inputs[1:]}:
            weight, bias = (f"{node.outputs[0]}\0{part}" for part in ("weight", "bias"))
            parameters = (*node.inputs[1:], *conv.inputs[1:])
            epsilon = {key: x for key, x in node.attributes.items() if key == "epsilon"}
            inputs = (conv.inputs[0], weight, bias)
            result += [
                Node("fusile.FoldBatchNorm", node.name, parameters, (weight, bias), epsilon, 1),
                Node("Conv", conv.name, inputs, node.outputs, conv.attributes, conv.version),
            ]
        else:
            result.append(node)
    return needed(result, outputs)


def join_log_sum_exp(nodes: list[Node], outputs: Sequence[str]) -> list[Node]:
    """Make one operator of ``log(sum(exp(x)))``, whose steps overflow and drop small terms."""
    if not any(node.op == "Log" for node in nodes):
        return nodes
    makers = {name: node for node in nodes for name in node.outputs}

    def source(node: Node | None, op: str) -> Node | None:
        maker = makers.get(node.inputs[0]) if node and node.inputs else None
        return maker if maker and maker.op == op else None

    result = []
    for node in nodes:
        total = source(node, "ReduceSum") if node.op == "Log" else None
        if total and (power := source(total, "Exp")):
            inputs = (*power.inputs, *total.inputs[1:])
            node = Node("ReduceLogSumExp", node.name, inputs, node.outputs, total.attributes, 1)
        result.append(node)
    return needed(result, outputs)


def join_dequantized_products(
    nodes: list[Node], outputs: Sequence[str], constants: Collection[str]
) -> list[Node]:
    """Make one operator of a product and the nodes that dequantise its input and its weights."""
    makers = {node.outputs[0]: node for node in nodes if _is_plain_dequantize(node)}
    if not makers:
        return nodes
    fixed = _fixed_names(nodes, constants)
    result = []
    for node in nodes:
        left, right = map(makers.get, (*node.inputs, "", "")[:2])
        if (
            left
            and right
            and _is_plain_product(node)
            and fixed >= {*left.inputs[1:], *right.inputs}
        ):
            inputs = (*(*left.inputs, "")[:3], *(*right.inputs, "")[:3], *node.inputs[2:])
            parts = {"parts": (left, right, node)}
            node = Node("fusile.ProductOfDequantized", node.name, inputs, node.outputs, parts, 1)
        result.append(node)
    return needed(result, outputs)


def _fixed_names(nodes: Sequence[Node], constants: Collection[str]) -> set[str]:
    """The values that no call can change. The empty name is an input that is left out."""
    return {"", *constants, *(node.outputs[0] for node in nodes if node.op == "Constant")}


def _is_plain_dequantize(node: Node) -> bool:
    others = (value for name, value in node.attributes.items() if name != "axis")
    return node.op == "DequantizeLinear" and len(node.inputs) in (2, 3) and not any(others)


def _is_plain_product(node: Node) -> bool:
    usual = {"alpha": 1.0, "beta": 1.0, "transA": 0}
    is_usual = all(node.attributes.get(name, value) == value for name, value in usual.items())
    return node.op in ("Conv", "MatMul", "Gemm") and is_usual


def _is_plain_batch_norm(node: Node) -> bool:
    return (
        node.op == "BatchNormalization"
        and (len(node.inputs), len(node.outputs)) == (5, 1)
        and not node.attributes.get("training_mode")
        and node.attributes.get("spatial", 1) == 1
    )
