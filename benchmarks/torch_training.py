"""A step of training under `torch.compile`, beside eager PyTorch and Inductor.

The forward pass and the loss are compiled, and with them the backward pass. Every engine has the same fused
optimiser. The first step is timed on a cold cache.

`peak MB` is the most memory that a new process has resident, libraries and compiler included, during three
steps that follow three others. That process finds the cache warm.
"""

import multiprocessing
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks import side_by_side, timing, torch_engines
from benchmarks.engines import Call
from benchmarks.model_files import MINILM, MODELS

ENGINES = ("eager", "inductor", "assay")
ROWS = ("resnet18", "minilm")
# Eager runs in both forms and keeps the faster. Inductor would otherwise convert the weights in each step.
IMAGE_FORMS = {"eager": ("plain", "channels last"), "inductor": ("channels last",), "assay": ("plain",)}
# A ReLU whose input rounds to the other side of 0 changes a gradient by far more than the rounding.
LOSS_TOLERANCE, GRADIENT_TOLERANCE = 1e-4, 2e-2

transformers.logging.set_verbosity_error()  # it would report the new classifier at each load
transformers.logging.disable_progress_bar()

prepared: Call | None = None


class Training:
    def __init__(self, engine: str, row: str, form: str = "plain", dropout: bool = True) -> None:
        torch.manual_seed(0)
        self.form = form
        if row == "resnet18":
            layout = torch.channels_last if form == "channels last" else torch.contiguous_format
            config = transformers.ResNetConfig(
                layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
            )
            model = transformers.ResNetForImageClassification(config).to(memory_format=layout)
            self.inputs = {"pixel_values": torch.randn(16, 3, 224, 224).contiguous(memory_format=layout)}
            self.labels = torch.randint(1000, (16,))
            self.optimiser = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9, fused=True)
        else:
            rates = {} if dropout else {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
            model = transformers.AutoModelForSequenceClassification.from_pretrained(MINILM, **rates)
            self.inputs = {key: torch.from_numpy(x) for key, x in MODELS["minilm_128"].feed(8).items()}
            self.labels = torch.randint(2, (8,))
            self.optimiser = torch.optim.AdamW(model.parameters(), 1e-6, fused=True)
        self.model = model.train()

        def loss(inputs: dict[str, torch.Tensor], labels: torch.Tensor) -> torch.Tensor:
            return torch.nn.functional.cross_entropy(model(**inputs).logits, labels)

        self.loss = torch_engines.compiled(engine, loss, freeze=False)

    def step(self) -> None:
        self.optimiser.zero_grad()
        self.loss(self.inputs, self.labels).backward()
        self.optimiser.step()

    def answer(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The loss, and all the gradients in a row."""
        loss = self.loss(self.inputs, self.labels)
        gradients = torch.autograd.grad(loss, list(self.model.parameters()))
        return loss.detach(), torch.cat([gradient.flatten() for gradient in gradients])


def check(engine: str, row: str, form: str) -> None:
    """Without dropout, since each engine draws other masks."""
    expected = Training("eager", row, dropout=False).answer()
    answer = Training(engine, row, form, dropout=False).answer()
    for ours, theirs, tolerance in zip(answer, expected, (LOSS_TOLERANCE, GRADIENT_TOLERANCE), strict=True):
        if not (error := (ours - theirs).norm() / theirs.norm()) < tolerance:
            raise ValueError(f"the answer differs from eager's by {error:.2g} of its norm")


def peak_megabytes(engine: str, row: str, form: str) -> float:
    training = Training(engine, row, form)
    for number in range(6):
        if number == 3:
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        training.step()
    return int(re.findall(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def prepare(engine: str, row: str) -> dict[str, Any]:
    global prepared
    prepared = None
    forms = IMAGE_FORMS[engine] if row == "resnet18" else ("plain",)
    calls = [Call(form, Training(engine, row, form).step, ()) for form in forms]
    began = time.perf_counter()
    calls[0].function()
    extras = {} if engine == "eager" else {"first s": time.perf_counter() - began}
    form = timing.fastest(calls).form
    check(engine, row, form)  # only now, or it would warm the cache
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        extras["peak MB"] = fresh.submit(peak_megabytes, engine, row, form).result()
    prepared = Call(form, Training(engine, row, form).step, ())
    for _ in range(2):
        prepared.function()
    return {"form": form, "bytes": 0, "extras": extras}


def time_prepared(seconds: float) -> list[float]:
    return timing.time_calls(prepared, max(seconds, 2.0))


if __name__ == "__main__":
    sys.exit(side_by_side.main("benchmarks.torch_training", __doc__, ROWS, ENGINES))
