"""Exports models, the first time that each is asked for. The `small_` ones have random weights."""

import functools
import hashlib
import io
import os
import warnings

import onnx
from onnx import helper

from benchmarks.model_files import FOLDER

GPT2, T5 = "distilbert/distilgpt2", "google-t5/t5-small"
PARTS = [f"{layer}.{kind}" for layer in range(6) for kind in ("key", "value")]
PAST, PRESENT = ([f"{name}.{part}" for part in PARTS] for name in ("past", "present"))


def _kept(make):
    @functools.wraps(make)
    def path():
        file = FOLDER / f"{make.__name__}.onnx"
        if not file.exists():
            FOLDER.mkdir(parents=True, exist_ok=True)
            (part := file.with_suffix(f".{os.getpid()}.part")).write_bytes(make())
            part.replace(file)
        return file

    return path


def _exported(model, forward, inputs, outputs):
    """By the TorchScript exporter, whose graphs are full of shape arithmetic, as most published ones are.

    `inputs` has each name's example, and the names of its dynamic axes.
    """
    import torch

    class Wrapped(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *given):
            return forward(*given)

    with warnings.catch_warnings(), io.BytesIO() as file:
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Wrapped().eval(),
            tuple(example for example, _ in inputs.values()),
            file,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes={name: axes for name, (_, axes) in inputs.items()},
            opset_version=17,
            dynamo=False,
        )
        return file.getvalue()


def _tokens(length, name):
    import torch

    return torch.ones((2, length), dtype=torch.int64), {0: "batch", 1: name}


def _gpt2(past_length):
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2, attn_implementation="eager")

    def forward(ids, mask, *past):
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)) or None)
        result = model(ids, attention_mask=mask, past_key_values=cache, use_cache=True)
        return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    inputs = {"input_ids": _tokens(3, "tokens"), "attention_mask": _tokens(3 + past_length, "total")}
    for name in PAST if past_length else ():
        inputs[name] = torch.zeros(2, 12, past_length, 64), {0: "batch", 2: "past"}
    return _exported(model, forward, inputs, ["logits", *PRESENT])


@_kept
def distilgpt2_with_past():
    return _gpt2(5)


@_kept
def distilgpt2_merged():
    """Both decoders under one `If`, with one copy of the weights outside it, as Optimum merges them."""
    later, first = onnx.load(distilgpt2_with_past()), onnx.load_from_string(_gpt2(0))
    weights, branches = {}, {}
    for prefix, model in (("then", later), ("else", first)):
        graph = onnx.compose.add_prefix_graph(model.graph, f"{prefix}/", inplace=True)
        names = {x.name: x.name.removeprefix(f"{prefix}/") for x in graph.input}
        for x in graph.initializer:
            key = tuple(x.dims), hashlib.sha256(x.raw_data).digest()
            names[x.name] = weights.setdefault(key, x).name
        for node in graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
        branches[f"{prefix}_branch"] = helper.make_graph(graph.node, prefix, [], graph.output)
    for x in (*later.graph.input, *later.graph.output):
        x.name = x.name.removeprefix("then/")
    flag = helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    choice = helper.make_node("If", [flag.name], ["logits", *PRESENT], **branches)
    graph = helper.make_graph(
        [choice], "merged", [*later.graph.input, flag], later.graph.output, list(weights.values())
    )
    model = helper.make_model(graph, opset_imports=later.opset_import, ir_version=later.ir_version)
    return model.SerializeToString()


def _t5():
    import transformers

    return transformers.T5ForConditionalGeneration.from_pretrained(T5, attn_implementation="eager")


@_kept
def t5_small_encoder():
    encoder = _t5().encoder
    inputs = {"input_ids": _tokens(5, "source"), "attention_mask": _tokens(5, "source")}
    return _exported(encoder, lambda ids, mask: encoder(ids, attention_mask=mask)[0], inputs, ["states"])


@_kept
def t5_small_decoder():
    import torch

    model = _t5()

    def forward(ids, mask, states):
        return model(None, mask, ids, encoder_outputs=(states,), use_cache=False).logits

    inputs = {
        "input_ids": _tokens(3, "target"),
        "attention_mask": _tokens(5, "source"),
        "states": (torch.zeros(2, 5, 512), {0: "batch", 1: "source"}),
    }
    return _exported(model, forward, inputs, ["logits"])


def _seeded(kind, config):
    import torch

    torch.manual_seed(0)
    return kind(config).eval()


@_kept
def whisper_tiny_encoder():
    import torch
    import transformers

    encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    inputs = {"spectrum": (torch.zeros(1, 80, 3000), {0: "batch"})}
    return _exported(encoder, lambda spectrum: encoder(spectrum)[0], inputs, ["states"])


@_kept
def small_detr():
    import torch
    import transformers

    stages = {"embedding_size": 16, "hidden_sizes": [32, 64], "depths": [1, 1], "out_features": ["stage2"]}
    sizes = {"d_model": 32, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48, "num_queries": 10, "init_std": 0.2}
    config = transformers.DetrConfig(
        backbone_config=transformers.ResNetConfig(**stages), encoder_layers=1, decoder_layers=1, **sizes
    )
    model = _seeded(transformers.DetrForObjectDetection, config)
    inputs = {
        "image": (torch.zeros(2, 3, 48, 64), {0: "batch", 2: "height", 3: "width"}),
        "mask": (torch.ones(2, 48, 64, dtype=torch.int64), {0: "batch", 1: "height", 2: "width"}),
    }
    return _exported(model, lambda image, mask: model(image, mask)[:2], inputs, ["logits", "boxes"])


@_kept
def small_deberta():
    import transformers

    sizes = {"vocab_size": 50, "hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 48}
    relative = {"relative_attention": True, "position_buckets": 16, "pos_att_type": ["p2c", "c2p"]}
    config = transformers.DebertaV2Config(num_hidden_layers=1, initializer_range=0.2, **sizes, **relative)
    model = _seeded(transformers.DebertaV2Model, config)
    inputs = {"input_ids": _tokens(5, "tokens"), "attention_mask": _tokens(5, "tokens")}
    return _exported(model, lambda ids, mask: model(ids, mask)[0], inputs, ["states"])
