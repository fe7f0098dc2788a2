"""Chat with a small Llama-style language model, straight from its safetensors.

python examples/chat.py                          # downloads SmolLM2-135M-Instruct, 270 MB
python examples/chat.py "Why is the sky blue?"   # one answer
python examples/chat.py --model path/to/folder
"""

import argparse
import json
from pathlib import Path

import numpy as np

import fusile as fx
from fusile import nn

try:
    from huggingface_hub import snapshot_download
    from jinja2.sandbox import ImmutableSandboxedEnvironment
    from tokenizers import Tokenizer
    from tokenizers.decoders import DecodeStream
except ModuleNotFoundError as error:
    raise SystemExit(f"{error}; install it with: pip install 'fusile[examples]'") from None

FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]


# Attributes have the names of the tensors in the file, so loading needs no table.
class FeedForward(nn.Module):
    def __init__(self, width, inner):
        self.gate_proj = nn.Linear(width, inner, bias=False)
        self.up_proj = nn.Linear(width, inner, bias=False)
        self.down_proj = nn.Linear(inner, width, bias=False)

    def forward(self, x):
        return self.down_proj(nn.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Module):
    def __init__(self, config):
        width = config["hidden_size"]
        self.input_layernorm = nn.RMSNorm(width, config["rms_norm_eps"])
        self.self_attn = nn.MultiheadAttention(
            width,
            config["num_attention_heads"],
            num_kv_heads=config.get("num_key_value_heads"),
            head_dim=config.get("head_dim"),
            bias=False,
            rotary_base=config.get("rope_parameters", config).get("rope_theta", 10000.0),
        )
        self.post_attention_layernorm = nn.RMSNorm(width, config["rms_norm_eps"])
        self.mlp = FeedForward(width, config["intermediate_size"])

    def forward(self, x, cache, position):
        x = x + self.self_attn(self.input_layernorm(x), causal=True, cache=cache, position=position)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    def __init__(self, config):
        width, words = config["hidden_size"], config["vocab_size"]
        self.embed_tokens = nn.Embedding(words, width)
        self.layers = [Block(config) for _ in range(config["num_hidden_layers"])]
        self.norm = nn.RMSNorm(width, config["rms_norm_eps"])

    def forward(self, tokens, caches, position):
        """The last token's hidden state."""
        x = self.embed_tokens(tokens)
        for layer, cache in zip(self.layers, caches):
            x = layer(x, cache, position)
        return self.norm(x[:, -1])


class Writer:
    """A loaded model that continues texts, and keeps its cache from one text to the next."""

    def __init__(self, folder, capacity=2048, temperature=0.0, seed=None):
        config = json.loads((folder / "config.json").read_text())
        scaling = config.get("rope_scaling") or config.get("rope_parameters") or {}
        is_scaled = scaling.get("rope_type", scaling.get("type", "default")) != "default"
        if config.get("model_type") != "llama" or is_scaled:
            raise ValueError(f"{folder} is not a Llama model with plain rotary positions")
        model = Llama(config)
        head = nn.Linear(config["hidden_size"], config["vocab_size"], bias=False)
        if config.get("tie_word_embeddings"):
            head.weight = model.embed_tokens.weight
        nn.load_checkpoint(folder / "model.safetensors", {"model": model, "lm_head": head})
        caches = [layer.self_attn.new_cache(1, capacity) for layer in model.layers]
        rng = fx.random.default_rng(seed)

        # The position is a run-time value, so one program serves every token.
        @fx.jit
        def next_token(tokens, position):
            logits = head(model(tokens[None], caches, position))[0]
            return rng.categorical(logits / temperature) if temperature else logits.argmax()

        self.next_token, self.capacity, self.cached = next_token, capacity, []
        self.stops = np.ravel(config["eos_token_id"]).tolist()

    def continue_text(self, tokens, limit):
        """Yield up to `limit` more tokens, until the model stops or the cache is full."""
        tokens, position = list(tokens), 0
        for old, new in zip(self.cached, tokens[:-1]):
            if old != new:
                break
            position += 1
        for _ in range(min(limit, self.capacity - len(tokens))):
            token = int(self.next_token(np.array(tokens[position:]), position))
            self.cached, position = list(tokens), len(tokens)
            if token in self.stops:
                return
            tokens.append(token)
            yield token


def chat_template(folder):
    """The model's own way to write a conversation as text."""
    config = json.loads((folder / "tokenizer_config.json").read_text())
    separate = folder / "chat_template.jinja"
    source = separate.read_text() if separate.exists() else config.get("chat_template")
    if not source:
        raise ValueError(f"{folder} has no chat template; choose an instruction-tuned model")
    specials = {name: text for name, text in config.items() if name.endswith("_token")}
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(source, globals=specials)


def questions():
    """Lines from the keyboard, up to an empty one."""
    try:
        yield from iter(lambda: input("> "), "")
    except (EOFError, KeyboardInterrupt):
        print()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", help="answer this and stop")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or a folder"
    )
    parser.add_argument("--tokens", type=int, default=256, help="the longest answer")
    parser.add_argument("--context", type=int, default=2048, help="the longest conversation")
    parser.add_argument(
        "--temperature", type=float, default=0.0, help="0 takes the likeliest token"
    )
    options = parser.parse_args(arguments)
    if options.temperature < 0 or min(options.tokens, options.context) < 1:
        parser.error("--tokens and --context must be positive, and --temperature at least 0")
    try:
        folder = Path(options.model)
        if not folder.is_dir():
            folder = Path(snapshot_download(options.model, allow_patterns=[*FILES, "*.jinja"]))
        if missing := [name for name in FILES if not (folder / name).exists()]:
            raise ValueError(f"{folder} lacks {', '.join(missing)}")
        template = chat_template(folder)
        writer = Writer(folder, options.context, options.temperature)
    except (OSError, ValueError) as error:
        raise SystemExit(f"cannot load {options.model}: {error}") from None
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))

    messages = []
    for question in [options.prompt] if options.prompt else questions():
        messages.append({"role": "user", "content": question})
        text = template.render(messages=messages, add_generation_prompt=True)
        tokens = tokenizer.encode(text, add_special_tokens=False).ids
        if len(tokens) >= options.context:
            raise SystemExit(f"the conversation has {len(tokens)} tokens; raise --context")
        stream, answer = DecodeStream(skip_special_tokens=True), ""
        for token in writer.continue_text(tokens, options.tokens):
            piece = stream.step(tokenizer, token) or ""  # A character may take several tokens.
            print(piece, end="", flush=True)
            answer += piece
        print()
        messages.append({"role": "assistant", "content": answer})


if __name__ == "__main__":
    main()
