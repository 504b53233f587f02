"""examples/gpt2.py gives the logits and the tokens of transformers."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

import assay

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "gpt2.py"))
WORDS = 50


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A model with random weights, and its folder. The word for the token 7 is w7."""
    torch.manual_seed(0)
    sizes = {"vocab_size": WORDS, "n_positions": 32, "n_embd": 24, "n_layer": 2, "n_head": 3}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=None, eos_token_id=None)).eval()
    for parameter in model.parameters():  # the usual start has no biases, and repeats one token
        torch.nn.init.normal_(parameter, std=0.5)
    folder = tmp_path_factory.mktemp("gpt2")
    model.save_pretrained(folder)
    tokenizer = Tokenizer(WordLevel({f"w{token}": token for token in range(WORDS)}, unk_token="w0"))
    tokenizer.pre_tokenizer = Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return model, folder


def assert_generates_as(model, folder, prompt, count):
    """Gives the tokens."""
    weights, config = EXAMPLE["load"](folder)
    compiled, logits, before = assay.jit(EXAMPLE["gpt2"], strict=True), [], assay.stats()

    def forward(*arguments):
        logits.append(compiled(*arguments))
        return logits[-1]

    tokens = EXAMPLE["generate"](forward, prompt, weights, config, count)
    assert 1 <= assay.stats()["compiles"] - before["compiles"] <= 3
    assert assay.stats()["host_calls"] == before["host_calls"]
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True, "pad_token_id": 0}
    ids = torch.tensor([prompt])
    expected = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, **options)
    assert tokens == expected.sequences[0, len(prompt) :].tolist() and len(tokens) == count
    theirs = torch.cat(expected.logits).numpy()
    # A logit near 0 is a sum of terms as large as the others', so errors are relative to the largest.
    np.testing.assert_allclose(np.stack(logits), theirs, 0, 2e-5 * np.abs(theirs).max(), strict=True)
    return tokens


def test_a_tiny_model_from_one_token_on(tiny):
    assert len(set(assert_generates_as(*tiny, [7], 24))) > 1


@pytest.mark.full
def test_the_script_with_a_folder(tiny, capsys):
    model, folder = tiny
    EXAMPLE["main"](["w3 w4", "--tokens", "5", "--model", str(folder)])
    expected = model.generate(torch.tensor([[3, 4]]), max_new_tokens=5, do_sample=False)[0]
    assert capsys.readouterr().out.startswith(" ".join(f"w{token}" for token in expected.tolist()) + "\n")


def test_mistakes_are_explained(tiny, tmp_path, monkeypatch):
    with pytest.raises(SystemExit, match="32 at most"):
        EXAMPLE["main"](["w3 w4", "--tokens", "31", "--model", str(tiny[1])])
    with pytest.raises(SystemExit, match=r"lacks config\.json"):
        EXAMPLE["main"](["--model", str(tmp_path)])
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(SystemExit, match="pip install tokenizers"):
        EXAMPLE["main"]([])


@pytest.mark.full
def test_distilgpt2():
    name, text = EXAMPLE["MODEL"], "The history of mathematics"
    folder = EXAMPLE["fetch"](name)
    prompt = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    assert prompt == AutoTokenizer.from_pretrained(name)(text).input_ids
    assert_generates_as(GPT2LMHeadModel.from_pretrained(name).eval(), folder, prompt, 30)
