"""Text generation with transformers, whose caches grow or are updated in place."""

import pytest
import torch
from torch_cases import compiled

import assay

pytestmark = pytest.mark.full


def tiny(name):
    transformers = pytest.importorskip("transformers")
    shared = {"vocab_size": 50, "initializer_range": 0.3, "bos_token_id": 1, "eos_token_id": None}
    torch.manual_seed(0)
    if name == "gpt2":
        config = transformers.GPT2Config(n_embd=16, n_layer=1, n_head=2, n_positions=32, **shared)
        return transformers.GPT2LMHeadModel(config).eval()
    sizes = {"hidden_size": 32, "intermediate_size": 24, "num_attention_heads": 4, "num_key_value_heads": 2}
    return transformers.LlamaForCausalLM(
        transformers.LlamaConfig(num_hidden_layers=1, **sizes, **shared)
    ).eval()


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_generate_follows_eager(name, cache):
    model, prompt = tiny(name), torch.tensor([[0, 0, 5, 9, 3], [7, 8, 2, 4, 6]])
    settings = {"max_new_tokens": 12, "do_sample": False, "pad_token_id": 0, "cache_implementation": cache}
    settings |= {
        "attention_mask": (prompt > 0).long(),
        "return_dict_in_generate": True,
        "output_logits": True,
    }
    expected = model.generate(prompt, **settings)
    model.forward = compiled(model.forward, dynamic=None, fullgraph=False)
    before = assay.stats()
    got = model.generate(prompt, **settings)
    assert torch.equal(got.sequences, expected.sequences)
    torch.testing.assert_close(got.logits, expected.logits, rtol=1e-4, atol=1e-4)
    assert assay.stats()["host_calls"] == before["host_calls"]
    assert 0 < assay.stats()["traces"] - before["traces"] <= 3
