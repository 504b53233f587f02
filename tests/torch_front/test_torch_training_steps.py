"""Twenty steps of training follow eager's losses."""

import copy

import torch
import torch.nn.functional as F
from torch import nn
from torch_cases import compiled


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.norm = nn.Embedding(11, 16), nn.LayerNorm(16)
        self.heads, self.scores = nn.Linear(16, 48), nn.Linear(16, 11)

    def forward(self, tokens):
        x = self.words(tokens)
        q, k, v = self.heads(self.norm(x)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return self.scores(F.gelu(x)).flatten(0, 1)


def trained(model, wrap, inputs, targets):
    """The losses, and the state after the last step."""
    loss_of = wrap(lambda x, target: F.cross_entropy(model(x), target))
    optimiser, losses = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), []
    for step in range(20):
        optimiser.zero_grad()
        loss = loss_of(inputs[step % 2], targets[step % 2])
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses, model.state_dict()


def assert_follows_eager(model, inputs, targets):
    ours = trained(copy.deepcopy(model), compiled, inputs, targets)
    eager = trained(model, lambda fn: fn, inputs, targets)
    torch.testing.assert_close(ours, eager, rtol=1e-3, atol=1e-4)
    assert eager[0][-1] < 0.8 * eager[0][1]


def test_a_small_cnn():
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)),
        *(nn.Conv2d(8, 4, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    )
    assert_follows_eager(model, torch.randn(2, 6, 3, 6, 6), torch.randint(4, (2, 6)))


def test_a_small_transformer():
    torch.manual_seed(0)
    assert_follows_eager(Transformer(), torch.randint(11, (2, 3, 8)), torch.randint(11, (2, 24)))
