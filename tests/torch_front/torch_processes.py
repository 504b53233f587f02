"""What test_torch_threads.py runs in a fresh process. An argument names the function."""

import copy
import os
import sys
import time
from pathlib import Path

import torch
from torch import distributed, nn
from torch_cases import compiled

import assay


def dense(x, w):
    return (x @ w).relu()


def busy_seconds():
    """The processor time of each thread, by its id."""
    tasks = Path("/proc/self/task").iterdir()
    return {int(task.name): int((task / "schedstat").read_text().split()[0]) / 1e9 for task in tasks}


def others_sleep():
    tasks = (task for task in Path("/proc/self/task").iterdir() if int(task.name) != os.getpid())
    return all((task / "stat").read_text().rpartition(")")[2].split()[0] == "S" for task in tasks)


def helpers_of(call, expected=1):
    """The other threads that work in it. On a loaded machine it may take many calls until they get a core."""
    call()
    while not others_sleep():
        time.sleep(0.01)
    before = busy_seconds()
    for turn in range(5000):
        call()
        spent = {thread: seconds - before.get(thread, 0) for thread, seconds in busy_seconds().items()}
        helpers = {thread for thread, seconds in spent.items() if seconds > 0.01} - {os.getpid()}
        if turn >= 30 and len(helpers) >= expected:
            break
    return helpers


def threads():
    x, made = torch.randn(512, 512), compiled(dense)
    torch.set_num_threads(2)
    pytorchs = helpers_of(lambda: dense(x, x))
    assert len(pytorchs) == 1
    assert helpers_of(lambda: made(x, x)) == pytorchs
    with_two = made(x, x)
    torch.set_num_threads(1)
    assert helpers_of(lambda: made(x, x), expected=0) == set()
    assert torch.equal(made(x, x), with_two)
    # A program that is not PyTorch's keeps its own count.
    jitted = assay.jit(lambda a: a @ a, strict=True)
    assert len(helpers_of(lambda: jitted(x.numpy())) - pytorchs) == 1

    torch.set_num_threads(2)
    data_loader(x, made, jitted)


def data_loader(x, made, jitted):
    """Forked workers run code that the parent has run on OpenMP, and compile some of their own."""

    class Products(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, number):
            return made(x * number, x), jitted(x.numpy())

    workers = {"num_workers": 2, "multiprocessing_context": "fork"}  # not the default from Python 3.14 on
    loader = torch.utils.data.DataLoader(Products(), None, timeout=120, **workers)
    for number, (product, square) in enumerate(loader):
        torch.testing.assert_close(product, made(x * number, x))
        torch.testing.assert_close(square, x @ x, atol=1e-3, rtol=1e-4)
    assert number == 3


class Layers(nn.Sequential):
    def forward(self, x):  # under DistributedDataParallel, Dynamo skips a method of PyTorch's own
        for layer in self:
            x = layer(x).tanh()
        return x


def data_parallel(rank, meeting):
    """Two ranks with half a batch each follow one eager model with all of it."""
    distributed.init_process_group("gloo", f"file://{meeting}", world_size=2, rank=int(rank))
    torch.manual_seed(0)
    model = Layers(nn.Linear(16, 600), nn.Linear(600, 600), nn.Linear(600, 600), nn.Linear(600, 4))
    twin = copy.deepcopy(model)
    made = compiled(nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1), fullgraph=False)
    for _ in range(3):
        x = torch.randn(16, 16)
        for net, batch in ((made, x.chunk(2)[int(rank)]), (twin, x)):
            net.zero_grad()
            net(batch).square().mean().backward()
            torch.optim.SGD(net.parameters(), 0.1).step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    assert assay.stats()["compiles"] >= 4  # Dynamo cuts the graph at the buckets
    distributed.destroy_process_group()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
