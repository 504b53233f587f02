"""The models of `benchmarks.models`: how each is exported to ONNX, and what it is fed."""

import contextlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(os.environ.get("ASSAY_BENCH_MODELS") or Path(__file__).parents[1] / "build" / "models")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def _pretrained(name: str) -> Callable[[], Any]:
    def make() -> Any:
        import transformers

        return transformers.AutoModel.from_pretrained(name)

    return make


def _random(kind: str, **settings: Any) -> Callable[[], Any]:
    def make() -> Any:
        import torch
        import transformers

        torch.manual_seed(0)
        return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings))

    return make


@dataclass(frozen=True)
class Model:
    file: str
    make: Callable[[], Any] | None  # None for a file that is published on Hugging Face
    tokens: int = 0  # for an image, 0
    inputs: tuple[str, ...] = ("pixel_values",)

    def feed(self, batch: int = 1, tokens: int = 0) -> dict[str, np.ndarray]:
        rng, shape = np.random.default_rng(0), (batch, tokens or self.tokens)
        if not self.tokens:
            return {"pixel_values": rng.standard_normal((batch, 3, 224, 224), np.float32)}
        arrays = {
            "input_ids": rng.integers(1000, 30000, shape),
            "attention_mask": np.ones(shape, np.int64),
            "token_type_ids": np.zeros(shape, np.int64),
        }
        return {name: arrays[name] for name in self.inputs}

    def path(self) -> Path:
        """Exports or downloads the file, the first time."""
        if self.make is None:
            from huggingface_hub import hf_hub_download

            return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{self.file}.onnx"))
        path = FOLDER / f"{self.file}.onnx"
        if not path.exists():
            FOLDER.mkdir(parents=True, exist_ok=True)
            with contextlib.redirect_stdout(sys.stderr):
                self._export(self.make(), part := path.with_suffix(f".{os.getpid()}.part"))
            part.replace(path)
        return path

    def _export(self, model: Any, path: Path) -> None:
        import torch

        names = self.inputs

        class LastState(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.model = model

            def forward(self, *inputs: Any) -> Any:
                return self.model(**dict(zip(names, inputs, strict=True))).last_hidden_state

        model.config.use_cache = False
        axes = {0: "batch", 1: "tokens"} if self.tokens else {0: "batch"}
        examples = tuple(map(torch.from_numpy, self.feed(2).values()))
        program = torch.onnx.export(
            LastState().eval(),
            examples,
            input_names=names,
            output_names=["last_hidden_state"],
            dynamic_shapes=((axes,) * len(names),),
            verbose=False,
        )
        path.write_bytes(program.model_proto.SerializeToString())


_TEXT, _BERT = ("input_ids", "attention_mask"), ("input_ids", "attention_mask", "token_type_ids")

MAIN = {
    "resnet50": Model("resnet50", _pretrained("microsoft/resnet-50")),
    "mobilenet_v2": Model("mobilenet_v2", _random("mobilenet_v2", initializer_range=0.2)),
    "minilm_128": Model("minilm", _pretrained(MINILM), 128, _BERT),
    "minilm_16": Model("minilm", _pretrained(MINILM), 16, _BERT),
    "distilgpt2": Model("distilgpt2", _pretrained("distilbert/distilgpt2"), 64, _TEXT),
    "dinov2_small": Model("dinov2_small", _pretrained("facebook/dinov2-small")),
}
PUBLISHED = {
    "xenova_minilm": Model("model", None, 128, _BERT),
    "xenova_minilm_int8": Model("model_quantized", None, 128, _BERT),
}
# Other architectures, to show whether the speed of the first six carries over.
OTHERS = {
    "convnext_tiny": Model("convnext_tiny", _random("convnext")),
    "swin_tiny": Model("swin_tiny", _random("swin", attn_implementation="eager")),
    "llama_small": Model(
        "llama_small",
        _random(
            "llama",
            hidden_size=576,
            intermediate_size=1536,
            num_hidden_layers=8,
            num_attention_heads=9,
            num_key_value_heads=3,
        ),
        100,
        _TEXT,
    ),
}
MODELS = MAIN | PUBLISHED | OTHERS
