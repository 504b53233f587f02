"""Models of several kinds under `torch.compile`, against eager PyTorch."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_cases import compiled

import assay

pytestmark = pytest.mark.full


def test_mamba_scans_in_compiled_code():
    """Under `torch.compile` its recurrence is an associative scan, and in eager a loop."""
    import transformers

    config = transformers.MambaConfig(vocab_size=50, hidden_size=16, num_hidden_layers=1)
    model, tokens = transformers.MambaForCausalLM(config).eval(), torch.randint(50, (2, 7))
    with torch.no_grad():
        torch.testing.assert_close(compiled(model)(tokens).logits, model(tokens).logits)


def test_wav2vec2_compiles_twice_for_all_lengths():
    import transformers

    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48}
    features = {"conv_dim": [16] * 3, "conv_kernel": [10, 3, 2], "conv_stride": [5, 2, 2]}
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**sizes, **features)).eval()
    fast, before = compiled(model, dynamic=None), assay.stats()["traces"]
    with torch.no_grad():
        for sound in (torch.randn(1, length) for length in (800, 1111, 593)):
            torch.testing.assert_close(fast(sound).logits, model(sound).logits)
    assert assay.stats()["traces"] - before == 2


class GraphAttention(nn.Module):
    """Each node takes a softmax over its edges, and each graph the mean of its nodes."""

    def __init__(self):
        super().__init__()
        self.inner, self.norm = nn.Linear(6, 16, bias=False), nn.BatchNorm1d(16)
        self.scores, self.outer = nn.Parameter(torch.randn(2, 4, 4)), nn.Linear(16, 3)

    def forward(self, x, edges, graph_of):
        source, target = edges
        x = self.inner(x).view(-1, 4, 4)
        sent, received = (x * self.scores[:, None]).sum(-1)
        scores, blank = functional.leaky_relu(sent[source] + received[target], 0.2), torch.zeros_like(sent)
        places = target[:, None].expand_as(scores)
        top = blank.scatter_reduce(0, places, scores.detach(), "amax", include_self=False)
        shares = (scores - top[target]).exp()
        shares = shares / blank.index_add(0, target, shares)[target]
        x = torch.zeros_like(x).index_add_(0, target, x[source] * shares[..., None])
        x = functional.elu(self.norm(x.flatten(1)))
        totals = x.new_zeros(5, 16).scatter_add(0, graph_of[:, None].expand_as(x), x)
        counts = x.new_zeros(5).index_add(0, graph_of, torch.ones_like(x[:, 0]))
        return self.outer(totals / counts.clamp(min=1)[:, None])


def test_a_graph_network_trains_on_graphs_of_any_size():
    ours = GraphAttention()
    theirs, before = copy.deepcopy(ours), assay.stats()["traces"]
    runs = (compiled(ours, dynamic=None), theirs)
    optimisers = [torch.optim.SGD(model.parameters(), 0.1) for model in (ours, theirs)]
    for nodes, edges in [(40, 150), (33, 97), (71, 50), (20, 300)]:
        batch = torch.randn(nodes, 6), torch.randint(nodes, (2, edges)), torch.randint(5, (nodes,))
        labels = torch.randint(3, (5,))
        for run, optimiser in zip(runs, optimisers, strict=True):
            optimiser.zero_grad()
            functional.cross_entropy(run(*batch), labels).backward()
            optimiser.step()
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert assay.stats()["traces"] - before == 4  # forward and backward, for the first sizes and for all
