"""Search a text file by meaning, with MiniLM from its ONNX file.

python examples/semantic_search.py README.md "how fast is it?"   # downloads the model, 90 MB
python examples/semantic_search.py notes.txt                     # asks for queries
"""

import argparse
import re
import sys
from pathlib import Path

import numpy as np

import fusile as fx

try:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer
    from tqdm import tqdm
except ModuleNotFoundError as error:
    raise SystemExit(f"{error}; install it with: pip install 'fusile[examples]'") from None

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
LONGEST_PASSAGE, BATCH = 600, 32


def load_minilm():
    """The model, and a function from texts to its inputs."""
    try:
        files = [hf_hub_download(REPOSITORY, x) for x in ("onnx/model.onnx", "tokenizer.json")]
    except OSError as error:
        raise SystemExit(f"cannot download {REPOSITORY}: {error}") from None
    tokenizer = Tokenizer.from_file(files[1])
    tokenizer.enable_padding()
    tokenizer.enable_truncation(256)

    def tokenize(texts):
        encodings = tokenizer.encode_batch(texts)
        return {
            "input_ids": np.array([x.ids for x in encodings]),
            "attention_mask": np.array([x.attention_mask for x in encodings]),
            "token_type_ids": np.array([x.type_ids for x in encodings]),
        }

    return fx.onnx.load(files[0]), tokenize


def embed(model, inputs, weights=None):
    """One unit vector for each text: the direction of the sum of its tokens' vectors."""
    tokens = model(inputs, weights=weights)["last_hidden_state"]
    total = np.where(inputs["attention_mask"][..., None] > 0, tokens, 0).sum(axis=1)
    return total / np.linalg.norm(total, axis=1, keepdims=True)


def split_into_passages(text):
    """Paragraphs with their line numbers. A long one is taken line by line."""
    passages, line = [], 1
    for part in re.split(r"(\n\s*\n)", text):
        pieces = part.split("\n") if len(part) > LONGEST_PASSAGE else [part]
        passages += [(line + i, " ".join(x.split())) for i, x in enumerate(pieces) if x.strip()]
        line += part.count("\n")
    return passages


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, help="a text file")
    parser.add_argument("query", nargs="*", help="what to look for; read from stdin if absent")
    parser.add_argument("--top", type=int, default=3, help="how many passages to show")
    options = parser.parse_args(arguments)
    try:
        passages = split_into_passages(options.file.read_text("utf-8", errors="replace"))
    except OSError as error:
        parser.error(str(error))
    if not passages:
        parser.error(f"{options.file} has no text")

    model, tokenize = load_minilm()
    # Passages of similar length go together, so that a batch holds little padding.
    passages.sort(key=lambda passage: len(passage[1]))
    texts = [text for _, text in passages]
    starts = tqdm(range(0, len(texts), BATCH), "indexing", leave=False, disable=None)
    index = np.concatenate([embed(model, tokenize(texts[i : i + BATCH])) for i in starts])

    if not options.query:
        print("Type a query on each line.", file=sys.stderr)
    for query in [" ".join(options.query)] if options.query else sys.stdin:
        scores = index @ embed(model, tokenize([query]))[0]
        for best in np.argsort(-scores)[: options.top]:
            line, text = passages[best]
            print(f"{scores[best]:.2f}  line {line}: {text}", flush=True)


if __name__ == "__main__":
    main()
