"""The option `freeze` never gives a stale answer."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn
from torch_cases import compiled

import assay
from assay.torch import frozen

X = torch.randn(5, 24, generator=torch.Generator().manual_seed(0))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(24, 40), nn.BatchNorm1d(40), nn.Linear(40, 3)

    def forward(self, x):
        return self.last(self.norm(self.first(x)).relu())


def call(model, x):
    return model(x)


def compiles_of(made, model):
    """Holds a call to eager, and gives the compiles that it took."""
    before = assay.stats()["compiles"]
    with torch.no_grad():
        torch.testing.assert_close(made(model.eval(), X), model(X))
    return assay.stats()["compiles"] - before


def optimiser_step(model, **options):
    optimiser = torch.optim.Adam(model.parameters(), 0.1, **options)
    model(X).square().sum().backward()
    optimiser.step()


def swap_data_twice(model):
    for _ in range(2):  # the second may get the address that the first has freed
        model.last.weight.data = torch.randn(3, 40)


@torch.no_grad()
def set_one_element(model):
    model.first.weight[20, 12] = 50


def write_and_tell(model):
    model.first.weight.data[20, 12] = 50
    torch.autograd.graph.increment_version(model.first.weight)


CHANGES = {
    "load_state_dict": lambda model: model.load_state_dict(Net().state_dict()),
    "assign": lambda model: model.load_state_dict(Net().state_dict(), assign=True),
    "optimiser": optimiser_step,
    "fused optimiser": lambda model: optimiser_step(model, fused=True),
    "running statistics": lambda model: model.train()(X),
    "data": lambda model: model.first.weight.data.mul_(2),
    "new data": swap_data_twice,
    "one element": set_one_element,
    "increment_version": write_and_tell,
}


def test_each_change_is_seen():
    torch.manual_seed(0)
    made = compiled(call, freeze=True)
    for name, change in CHANGES.items():
        model = Net()
        assert [compiles_of(made, model) for _ in range(2)] == [1, 0], name
        change(model)
        assert [compiles_of(made, model) for _ in range(2)] == [1, 0], name


def test_instances_keep_their_own_code_up_to_a_limit(monkeypatch):
    monkeypatch.setattr(frozen, "MOST_INSTANCES", 2)
    made, models = compiled(call, freeze=True), [Net() for _ in range(4)]
    assert [compiles_of(made, model) for model in models * 2] == [1, 1, 1, 0, 0, 0, 0, 0]


def test_parameters_that_keep_changing_stop_costing_compiles():
    made, model, counts = compiled(call, freeze=True), Net(), []
    for _ in range(5):
        counts.append(compiles_of(made, model))
        optimiser_step(model)
    assert counts == [1, 1, 1, 0, 0]


class Middle(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = nn.Parameter(torch.randn(9, 24))

    def forward(self, x):
        return x + self.rows[2:7].exp()


@pytest.mark.parametrize("compiles_step", [False, pytest.param(True, marks=pytest.mark.full)])
def test_a_fused_step_that_leaves_both_ends_alone(compiles_step):
    made, model = compiled(call, freeze=True), Middle()
    optimiser = torch.optim.Adam(model.parameters(), 0.1, fused=True)
    step = torch.compile(optimiser.step, backend=assay.torch.backend) if compiles_step else optimiser.step
    for _ in range(2):
        assert compiles_of(made, model) == 1
        model(X).sum().backward()
        step()


class Recurrent(Middle):
    def __init__(self):
        super().__init__()
        self.register_buffer("state", torch.zeros(5, 24))

    def forward(self, x):
        self.state = super().forward(x * self.state).sin()
        return self.state


@torch.no_grad()
def test_a_buffer_that_each_call_replaces_stops_costing_compiles():
    made, model = compiled(call, freeze=True), Recurrent()
    twin, before = copy.deepcopy(model), assay.stats()["traces"]
    for _ in range(6):
        torch.testing.assert_close(made(model, X), twin(X), atol=1e-3, rtol=1e-3)  # roundings add up
    assert assay.stats()["traces"] - before == 3


def test_a_deleted_model_is_freed():
    made, model = compiled(call, freeze=True), Net()
    compiles_of(made, Net())  # Dynamo keeps the first that it meets
    compiles_of(made, model)
    memory = weakref.ref(model.first.weight.untyped_storage())
    del model
    for _ in range(2):  # the model, and then its program
        gc.collect()
    assert memory() is None


def test_frozen_batch_norm_folds_and_unfrozen_does_not():
    model = nn.Sequential(nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16)).eval()
    x = torch.randn(1, 8, 6, 6)
    with torch.no_grad():
        reports = [assay.torch.explain(compiled(model, freeze=freeze), x)[0] for freeze in (False, True)]
    roots = [any("sqrt" in op for kernel in report.kernels for op in kernel.ops) for report in reports]
    assert roots == [True, False]


def test_training_is_not_frozen():
    model = Net()
    twin, made = copy.deepcopy(model), compiled(model, freeze=True)
    before = assay.stats()["compiles"]
    for _ in range(3):
        for net in (made, twin):
            net.zero_grad()
            net(X).square().mean().backward()
            torch.optim.SGD(net.parameters(), 0.1).step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    assert assay.stats()["compiles"] - before == 2


@pytest.mark.parametrize("made_inside", [False, True])
def test_inference_mode(made_inside):
    with torch.inference_mode(made_inside):
        model = nn.Linear(24, 4)
    made = compiled(model, freeze=True)
    with torch.inference_mode():
        for _ in range(2):
            torch.testing.assert_close(made(X), model(X))
            model.weight[2, 12] += 1
