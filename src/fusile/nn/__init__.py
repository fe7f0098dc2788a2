"""Neural networks: layers, activations, losses and checkpoints, in PyTorch's layouts."""

from fusile.nn.activations import (
    GELU,
    LeakyReLU,
    ReLU,
    Sigmoid,
    SiLU,
    Tanh,
    elu,
    gelu,
    leaky_relu,
    relu,
    silu,
    softplus,
)
from fusile.nn.checkpoints import load_checkpoint, save_checkpoint
from fusile.nn.initialization import manual_seed
from fusile.nn.layers import Dropout, Embedding, Flatten, Linear, Sequential
from fusile.nn.losses import (
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    l1_loss,
    mse_loss,
)
from fusile.nn.module import Module
from fusile.nn.normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from fusile.nn.recurrent import GRU, LSTM
from fusile.nn.spatial import (
    AvgPool1d,
    AvgPool2d,
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    MaxPool1d,
    MaxPool2d,
)
from fusile.nn.transformer import KVCache, MultiheadAttention, rotary
from fusile.ops.attention import attention
from fusile.ops.convolution import conv, conv_transpose
from fusile.ops.pooling import avg_pool, max_pool

# One BatchNorm serves every rank. These are the names that PyTorch users reach for.
BatchNorm1d = BatchNorm2d = BatchNorm

__all__ = [
    "Module",
    "Sequential",
    "manual_seed",
    "load_checkpoint",
    "save_checkpoint",
    "Dropout",
    "Embedding",
    "Flatten",
    "Linear",
    "GRU",
    "LSTM",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "conv",
    "conv_transpose",
    "AvgPool1d",
    "AvgPool2d",
    "MaxPool1d",
    "MaxPool2d",
    "avg_pool",
    "max_pool",
    "BatchNorm",
    "BatchNorm1d",
    "BatchNorm2d",
    "GroupNorm",
    "LayerNorm",
    "RMSNorm",
    "KVCache",
    "MultiheadAttention",
    "attention",
    "rotary",
    "GELU",
    "LeakyReLU",
    "ReLU",
    "SiLU",
    "Sigmoid",
    "Tanh",
    "elu",
    "gelu",
    "leaky_relu",
    "relu",
    "silu",
    "softplus",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "huber_loss",
    "l1_loss",
    "mse_loss",
]
