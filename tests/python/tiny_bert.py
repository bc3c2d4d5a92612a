"""A tiny random BERT, and its sentence embeddings in NumPy."""

import math

import numpy as np
import safetensors.numpy

WIDTH, HEADS, HIDDEN, LAYERS = 64, 2, 96, 2
VOCABULARY = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "the",
    "cat",
    "##s",
    "play",
    "##ing",
    "played",
    ",",
    "!",
]
TOKENS = {
    "The cats, playing!": "the cat ##s , play ##ing !",
    "the cat played": "the cat played",
    "cats played the catx": "cat ##s played the [UNK]",
    "plays": "play ##s",
}


def save(folder):
    shapes = {
        "embeddings.word_embeddings": (len(VOCABULARY), WIDTH),
        "embeddings.LayerNorm": (WIDTH,),
    }
    shapes |= {f"embeddings.{name}_embeddings": (16, WIDTH) for name in ["position", "token_type"]}
    for at in (f"encoder.layer.{layer}." for layer in range(LAYERS)):
        for name in ["self.query", "self.key", "self.value", "output.dense"]:
            shapes[f"{at}attention.{name}"] = (WIDTH, WIDTH)
        shapes |= {at + "intermediate.dense": (HIDDEN, WIDTH), at + "output.dense": (WIDTH, HIDDEN)}
        shapes |= {at + "attention.output.LayerNorm": (WIDTH,), at + "output.LayerNorm": (WIDTH,)}
    random, weights = np.random.default_rng(1), {}
    for name, shape in shapes.items():
        weights[name + ".weight"] = random.normal(len(shape) == 1, 0.15, shape).astype("f4")
        weights[name + ".bias"] = random.normal(0, 0.1, shape[0]).astype("f4")
    folder.mkdir()
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY))
    return weights


def embed(weights, text):
    def dense(x, name):
        return x @ weights[name + ".weight"].T + weights[name + ".bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * weights[name + ".LayerNorm.weight"] + weights[name + ".LayerNorm.bias"]

    def attend(q, k, v):
        shares = np.exp(q @ k.T / np.sqrt(q.shape[1]))
        return shares / shares.sum(-1, keepdims=True) @ v

    ids = [VOCABULARY.index(piece) for piece in ["[CLS]", *TOKENS[text].split(), "[SEP]"]]
    rows = {"word": ids, "position": slice(len(ids)), "token_type": 0}
    x = sum(weights[f"embeddings.{name}_embeddings.weight"][at] for name, at in rows.items())
    x = norm(x.astype("f8"), "embeddings")
    for at in (f"encoder.layer.{layer}." for layer in range(LAYERS)):
        names = (f"{at}attention.self.{name}" for name in ["query", "key", "value"])
        mixed = np.hstack(list(map(attend, *(np.hsplit(dense(x, name), HEADS) for name in names))))
        x = norm(x + dense(mixed, at + "attention.output.dense"), at + "attention.output")
        h = dense(x, at + "intermediate.dense")
        h *= (1 + np.vectorize(math.erf)(h / np.sqrt(2))) / 2
        x = norm(x + dense(h, at + "output.dense"), at + "output")
    return x.sum(0) / np.linalg.norm(x.sum(0))
