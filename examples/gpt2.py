"""Generates text with a GPT-2 in plain NumPy, then with the same function under `assay.jit`.

    pip install huggingface_hub safetensors tokenizers
    python examples/gpt2.py "The history of mathematics" --tokens 30

The first run downloads distilgpt2 (350 MB). `--model` takes the name of another GPT-2, or a folder with
config.json, model.safetensors and tokenizer.json.
"""

import argparse
import importlib.util
import json
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import assay

MODEL = "distilbert/distilgpt2"
FILES = ("config.json", "model.safetensors", "tokenizer.json")
PACKAGES = ("huggingface_hub", "safetensors", "tokenizers")

Weights = dict[str, Any]


def gelu(x: np.ndarray) -> np.ndarray:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def softmax(x: np.ndarray) -> np.ndarray:
    exponentials = np.exp(x - x.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def layer_norm(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    centred = x - x.mean(axis=-1, keepdims=True)
    return weight * centred / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) + bias


def linear(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    return x @ weight + bias


def attention(x: np.ndarray, c_attn: Weights, c_proj: Weights, heads: int) -> np.ndarray:
    parts = np.split(linear(x, **c_attn), 3, axis=-1)
    q, k, v = (part.reshape(len(x), heads, -1).transpose(1, 0, 2) for part in parts)
    scores = q @ k.transpose(0, 2, 1) / math.sqrt(q.shape[-1])
    may_see = np.tri(len(x), dtype=bool)  # no token sees a later one
    return linear(np.hstack(softmax(np.where(may_see, scores, -np.inf)) @ v), **c_proj)


def feed_forward(x: np.ndarray, c_fc: Weights, c_proj: Weights) -> np.ndarray:
    return linear(gelu(linear(x, **c_fc)), **c_proj)


def gpt2(ids: list[int], weights: Weights, heads: int) -> np.ndarray:
    """The logits of the token that follows."""
    wte, wpe = weights["wte"]["weight"], weights["wpe"]["weight"]
    x = wte[ids] + wpe[range(len(ids))]
    for block in weights["h"].values():
        x = x + attention(layer_norm(x, **block["ln_1"]), **block["attn"], heads=heads)
        x = x + feed_forward(layer_norm(x, **block["ln_2"]), **block["mlp"])
    return layer_norm(x[-1], **weights["ln_f"]) @ wte.T


def generate(
    forward: Callable[..., np.ndarray],
    prompt: list[int],
    weights: Weights,
    config: dict[str, Any],
    count: int,
) -> list[int]:
    """Up to `count` more tokens, each the likeliest."""
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(np.argmax(forward(ids, weights, config["n_head"]))))
        if ids[-1] == config["eos_token_id"]:
            break
    return ids[len(prompt) :]


def fetch(model: str) -> Path:
    """The folder that holds a model's files."""
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import hf_hub_download

    paths = [Path(hf_hub_download(model, name)) for name in FILES]
    return paths[0].parent


def load(folder: Path) -> tuple[Weights, dict[str, Any]]:
    """The weights and the config. The array `h.0.ln_1.bias` is `weights["h"]["0"]["ln_1"]["bias"]`."""
    from safetensors.numpy import load_file

    config = json.loads((folder / "config.json").read_text())
    if config.get("model_type") != "gpt2":
        sys.exit(f"{folder} holds no GPT-2: its model_type is {config.get('model_type')!r}.")
    weights: Weights = {"h": {str(layer): {} for layer in range(config["n_layer"])}}
    for name, array in load_file(folder / "model.safetensors").items():
        if name.endswith((".attn.bias", ".attn.masked_bias")):  # a stored copy of the mask
            continue
        *path, leaf = name.removeprefix("transformer.").split(".")
        node = weights
        for key in path:
            node = node.setdefault(key, {})
        node[leaf] = array
    return weights, config


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("prompt", nargs="?", default="The history of mathematics")
    parser.add_argument("--tokens", type=int, default=30, help="how many to generate")
    parser.add_argument("--model", default=MODEL, help="a name on the Hugging Face Hub, or a folder")
    options = parser.parse_args(arguments)
    if missing := [name for name in PACKAGES if importlib.util.find_spec(name) is None]:
        sys.exit(f"This example needs more packages: pip install {' '.join(missing)}")
    from tokenizers import Tokenizer

    folder = fetch(options.model)
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        sys.exit(f"{folder} lacks {' and '.join(missing)}.")
    weights, config = load(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(options.prompt).ids
    if not prompt or not 1 <= options.tokens <= config["n_positions"] - len(prompt):
        sys.exit(
            f"The prompt and --tokens need 1 token or more each, and {config['n_positions']} at most in all."
        )

    compiled = assay.jit(gpt2, strict=True)  # strict: raise rather than fall back to NumPy

    def timed(forward: Callable[..., np.ndarray]) -> tuple[list[int], float]:
        start = time.perf_counter()
        return generate(forward, prompt, weights, config, options.tokens), time.perf_counter() - start

    before = assay.stats()["traces"]
    (tokens, first_time), (_, assay_time), (expected, numpy_time) = map(timed, (compiled, compiled, gpt2))

    print(tokenizer.decode(prompt + tokens), end="\n\n")
    print(f"NumPy  {len(expected) / numpy_time:6.1f} tokens a second")
    print(f"Assay  {len(tokens) / assay_time:6.1f} tokens a second")
    print(f"Assay's first run, with {assay.stats()['traces'] - before} compilations: {first_time:.1f} s")
    if tokens != expected:
        sys.exit("NumPy and Assay chose different tokens.")


if __name__ == "__main__":
    main()
