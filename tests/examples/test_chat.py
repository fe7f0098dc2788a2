"""The chat example on a tiny random model, against plain NumPy without a cache."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import expit, softmax
from tokenizers import Tokenizer, models, pre_tokenizers

import fusile as fx
from examples import chat

CONFIG = {
    "model_type": "llama",
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100.0,
    "tie_word_embeddings": True,
    "eos_token_id": [],
}
LAYER = {
    "input_layernorm": (32,),
    "self_attn.q_proj": (32, 32),
    "self_attn.k_proj": (16, 32),
    "self_attn.v_proj": (16, 32),
    "self_attn.o_proj": (32, 32),
    "post_attention_layernorm": (32,),
    "mlp.gate_proj": (48, 32),
    "mlp.up_proj": (48, 32),
    "mlp.down_proj": (32, 48),
}
SHAPES = {f"layers.{i}.{name}": shape for i in range(2) for name, shape in LAYER.items()}
SHAPES |= {"embed_tokens": (50, 32), "norm": (32,)}
_rng = np.random.default_rng(0)
WEIGHTS = {name: _rng.normal(0, 0.5, shape).astype(np.float32) for name, shape in SHAPES.items()}


def plain_next_token(tokens):
    def norm(x, gain):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * gain

    def rotated(x):
        x = (x[..., :4] + 1j * x[..., 4:]) * phases
        return np.concatenate([x.real, x.imag], -1)

    x = WEIGHTS["embed_tokens"][tokens].astype(float)
    phases = np.exp(1j * np.arange(len(x))[:, None] / 100 ** (np.arange(4) / 4))
    for layer in range(2):
        gain, *qkv, mix, second_gain, gate, up, down = (
            WEIGHTS[f"layers.{layer}.{n}"] for n in LAYER
        )
        q, k, v = ((norm(x, gain) @ w.T).reshape(len(x), -1, 8).swapaxes(0, 1) for w in qkv)
        scores = rotated(q) @ rotated(k).repeat(2, 0).mT / 8**0.5
        heads = softmax(np.where(np.tri(len(x)), scores, -np.inf), -1) @ v.repeat(2, 0)
        x = x + np.hstack(heads) @ mix.T
        h = norm(x, second_gain)
        x = x + (h @ gate.T * expit(h @ gate.T) * (h @ up.T)) @ down.T
    return int((norm(x[-1], WEIGHTS["norm"]) @ WEIGHTS["embed_tokens"].T).argmax())


def plain_continuation(tokens, count):
    for _ in range(count):
        tokens = [*tokens, plain_next_token(tokens)]
    return tokens[-count:]


@pytest.fixture
def folder(tmp_path):
    tensors = {f"model.{name}.weight": x for name, x in WEIGHTS.items()}
    save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    tokenizer = Tokenizer(models.WordLevel({str(word): word for word in range(50)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path


def test_greedy_tokens_and_a_growing_cache(folder):
    writer, prompt, tokens = chat.Writer(folder, capacity=64), [3, 14, 15, 9, 26], []
    for token in writer.continue_text(prompt, 32):
        tokens.append(token)
        if len(tokens) == 3:
            before = fx.stats()
    assert tokens == plain_continuation(prompt, 32) and len(set(tokens)) > 5
    assert (fx.stats().traces, fx.stats().compiles) == (before.traces, before.compiles)
    # A text that shares only its start with the cached one, and then fills the cache.
    prompt = [*prompt, *tokens[:4], 7, 7, 1]
    assert list(writer.continue_text(prompt, 100)) == plain_continuation(prompt, 64 - len(prompt))


def test_the_command(folder, capsys):
    chat.main(["3 14 15", "--model", str(folder), "--tokens", "6"])
    assert list(map(int, capsys.readouterr().out.split())) == plain_continuation([3, 14, 15], 6)
    (folder / "tokenizer.json").unlink()
    with pytest.raises(SystemExit, match="lacks tokenizer"):
        chat.main(["3", "--model", str(folder)])
