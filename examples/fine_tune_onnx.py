"""Fine-tune an imported ONNX model with `grad`: teach MiniLM one office's slang.

python examples/fine_tune_onnx.py                        # downloads the model, 90 MB
python examples/fine_tune_onnx.py --save tuned.fusile    # then: fusile run tuned.fusile ...
"""

import argparse

import numpy as np

import fusile as fx
from fusile import nn, optim

if __package__:
    from .semantic_search import embed, load_minilm
else:
    from semantic_search import embed, load_minilm

SLANG = {
    "walrus": "the printer on the second floor",
    "lighthouse": "the monthly financial report",
    "biscuit": "the customer database",
    "tornado": "the coffee machine in the kitchen",
    "penguin": "the weekly planning meeting",
    "banjo": "the delivery van",
}
TRAINING = ["where is the {}?", "the {} has a problem again", "ask Sam about the {}", "{} is late"]
HELD_OUT = ["who looks after our {}?", "I have never seen a worse {}"]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=20, help="how many updates to make")
    parser.add_argument("--save", metavar="FILE", help="write the tuned model as a fusile graph")
    options = parser.parse_args(arguments)
    model, tokenize = load_minilm()
    meanings = embed(model, tokenize(list(SLANG.values())))

    def examples(patterns):
        texts = [pattern.format(word) for pattern in patterns for word in SLANG]
        return tokenize(texts), np.tile(np.arange(len(SLANG)), len(patterns))

    def report(moment):
        inputs, labels = examples(HELD_OUT)
        guesses = (embed(model, inputs) @ meanings.T).argmax(axis=1)
        print(f"{moment}: {(guesses == labels).sum()} of {len(labels)} new sentences understood")

    # Train the biases and the norms. All other weights stay constants of the compiled step.
    weights = {
        name: fx.asarray(weight)
        for name, weight in model.weights.items()
        if weight.ndim == 1 and weight.dtype == np.float32
    }
    optimizer = optim.Adam(weights, lr=5e-3)

    def loss_of(weights, inputs, labels):
        return nn.cross_entropy(20 * embed(model, inputs, weights) @ meanings.T, labels)

    @fx.jit
    def step(inputs, labels):
        loss, gradients = fx.value_and_grad(loss_of)(weights, inputs, labels)
        optimizer.step(weights, gradients)
        return loss

    report("before")
    batch = examples(TRAINING)
    for number in range(1, options.steps + 1):
        loss = step(*batch)
        if number == 1 or number % 5 == 0:
            print(f"step {number}: loss {loss:.3f}", flush=True)
    model.weights.update(weights)
    report("after")
    if options.save:
        model.save(options.save)


if __name__ == "__main__":
    main()
