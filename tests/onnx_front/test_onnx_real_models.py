"""Real models against ONNX Runtime, as their sizes vary."""

import numpy as np
import onnx_exports as exports
import pytest
from onnx_cases import runtime, session_of

import assay
from assay.onnx.runner import steps_taken
from benchmarks.model_files import MODELS

pytestmark = pytest.mark.full

LOOSER = {
    "mobilenet_v2": 1e-3,  # its random weights magnify rounding: ONNX Runtime's rewrites move it by 2e-4
    "xenova_minilm_int8": 0.05,  # one code that rounds the other way moves the later scales
}


class Both:
    """Runs each feed in ONNX Runtime and in Assay, where a host call is an error unless it is a draw.

    The tolerance is a share of an output's largest element.
    """

    def __init__(self, path, tolerance=1e-4):
        self.ours, self.theirs, self.tolerance = session_of(str(path)), runtime(str(path)), tolerance
        self.compiles, self.steps, self.error = [], [], 0.0

    def run(self, feed):
        before = assay.stats()["compiles"]
        with steps_taken() as steps:
            results = self.ours.run(None, feed)
        self.compiles.append(assay.stats()["compiles"] - before)
        self.steps.append(len(steps))
        for got, expected in zip(results, self.theirs.run(None, feed), strict=True):
            assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
            error = np.abs(got - expected).max() / np.abs(expected).max()
            assert error <= self.tolerance
            self.error = max(self.error, error)
        return results


@pytest.fixture
def load():
    """Makes a `Both`. `pytest -s` shows what each came to."""
    made, before = [], assay.stats()["host_calls"]

    def make(*arguments):
        made.append(Both(*arguments))
        return made[-1]

    yield make
    for both in made:
        print(f"\nerror {both.error:.1e}, compiles {sum(both.compiles)}, steps {set(both.steps)}", end=", ")
    print("host calls", assay.stats()["host_calls"] - before)


def tokenizer(name):
    import transformers

    return transformers.AutoTokenizer.from_pretrained(name)


@pytest.mark.parametrize("name", MODELS)
def test_a_benchmark_model_is_one_segment_at_other_sizes(load, name):
    model = MODELS[name]
    both = load(model.path(), LOOSER.get(name, 1e-4))
    for batch, tokens in [(1, model.tokens), (2, 21), (3, 6)]:
        feed = model.feed(batch, tokens)
        if "attention_mask" in feed and batch > 1:
            feed["attention_mask"][0, -3:] = 0
        both.run(feed)
    assert (both.compiles, both.steps) == ([1, 1, 0], [1, 1, 1])


@pytest.mark.parametrize("name", ["minilm_128", "xenova_minilm"])
def test_minilm_compiles_twice_for_all_lengths(load, name):
    both = load(MODELS[name].path())
    for tokens in (16, 23, 2, 7, 128, 512, 33):
        both.run(MODELS[name].feed(1, tokens))
    assert both.compiles == [1, 1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("export", [exports.distilgpt2_with_past, exports.distilgpt2_merged])
def test_a_decoder_with_a_cache_generates(load, export):
    both, words = load(export()), tokenizer(exports.GPT2)
    tokens = words.encode("The quick brown fox jumps over the lazy")
    new, cache = list(tokens), [np.zeros((1, 12, 0, 64), np.float32)] * len(exports.PAST)
    for turn in range(50):
        feed = {"input_ids": np.array([new]), "attention_mask": np.ones((1, len(tokens)), np.int64)}
        if export is exports.distilgpt2_merged:
            feed["use_cache_branch"] = np.array([turn > 0])
        logits, *cache = both.run(feed | dict(zip(exports.PAST, cache, strict=True)))
        tokens += (new := [int(logits[0, -1].argmax())])
    assert cache[0].shape[2] == len(tokens) - 1
    assert (both.compiles, both.steps) == ([1, 1] + [0] * 48, [1] * 50)


def test_t5_translates(load):
    encoder, decoder = load(exports.t5_small_encoder()), load(exports.t5_small_decoder())
    words, translations = tokenizer(exports.T5), []
    for text in ("The house is wonderful.", "Good morning, how are you today?", "Thank you."):
        source = np.array([words.encode(f"translate English to German: {text}")])
        mask, tokens = {"attention_mask": np.ones_like(source)}, [words.pad_token_id]
        (states,) = encoder.run({"input_ids": source, **mask})
        while tokens[-1] != words.eos_token_id and len(tokens) < 20:
            (logits,) = decoder.run({"input_ids": np.array([tokens]), "states": states, **mask})
            tokens.append(int(logits[0, -1].argmax()))
        translations.append(words.decode(tokens, skip_special_tokens=True))
    assert translations[0] == "Das Haus ist wunderbar."
    assert encoder.compiles == [1, 1, 0]
    assert sum(decoder.compiles) <= 3  # one token has code of its own, first for one length and then for all
    assert set(encoder.steps + decoder.steps) == {1}


def test_a_piper_voice_speaks_without_noise(load):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    both, rng = load(path, 1e-3), np.random.default_rng(0)
    for length in (15, 27, 41, 9, 33, 61):
        phonemes = np.zeros((1, length), np.int64)  # with a pad after each
        phonemes[0, ::2] = [1, *rng.integers(14, 60, length // 2 - 1), 2]
        scales = np.array([0, 1, 0], np.float32)
        both.run({"input": phonemes, "input_lengths": np.array([length]), "scales": scales})
    assert both.compiles[2:] == [0] * 4, (both.compiles, both.steps)


def test_whisper_encodes_thirty_seconds(load):
    both = load(exports.whisper_tiny_encoder(), 1e-3)
    both.run({"spectrum": np.random.default_rng(0).standard_normal((1, 80, 3000), np.float32) / 3})
    assert both.steps == [1]


def test_detr_compiles_twice_for_padded_images_of_all_sizes(load):
    both, rng = load(exports.small_detr()), np.random.default_rng(0)
    for batch, height, width in [(2, 48, 64), (3, 53, 40), (2, 75, 91)]:
        mask = np.ones((batch, height, width), np.int64)
        mask[0, :, -17:] = 0
        both.run({"image": rng.standard_normal((batch, 3, height, width), np.float32), "mask": mask})
    assert (both.compiles, both.steps) == ([1, 1, 0], [1, 1, 1])


def test_deberta_puts_far_positions_in_buckets(load):
    both, rng = load(exports.small_deberta()), np.random.default_rng(0)
    for shape in [(2, 7), (3, 40), (2, 130)]:
        mask = np.ones(shape, np.int64)
        mask[0, -3:] = 0
        both.run({"input_ids": rng.integers(50, size=shape), "attention_mask": mask})
    assert (both.compiles, both.steps) == ([1, 1, 0], [1, 1, 1])
