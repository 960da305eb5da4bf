import copy

import pytest
import sunstar
import torch


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def edges(vertices=12, count=60):
    """With a loop, a duplicate, and two vertices that no edge reaches."""
    index = torch.stack([torch.randint(vertices, (count,)), torch.randint(vertices - 2, (count,))])
    index[:, 0], index[:, 1] = 3, index[:, 2]
    return index


def leaves(result):
    return torch.utils._pytree.tree_leaves(result)


def derivatives(call, inputs, wanted, order):
    """The results, and then the gradients of each order, along fixed directions."""
    found = last = [it for it in leaves(call(*inputs)) if isinstance(it, torch.Tensor)]
    for level in range(order):
        last = [it for it in last if it is not None and it.requires_grad]
        if not last:
            break
        total = sum(
            (it * torch.arange(it.numel()).view(it.shape).to(it).cos()).sum() + it.square().sum() for it in last
        )
        last = torch.autograd.grad(total, wanted, create_graph=level + 1 < order, materialize_grads=True)
        found = found + list(last)
    return found


def check(model, *inputs, order=1, fused=True, tolerance=1e-9):
    """Holds a model or a function to what torch gives without us, and returns what `explain` tells."""

    def run(is_accelerated):
        own, given = copy.deepcopy((model, inputs))
        weights = list(own.parameters()) if isinstance(own, torch.nn.Module) else []
        wanted = [it for it in [*leaves(given), *weights] if getattr(it, "requires_grad", False)]

        def call(*given):
            with sunstar.accelerated(min_edges=0):
                return own(*given)

        return derivatives(call if is_accelerated else own, given, wanted, order if wanted else 0)

    for found, expected in zip(run(True), run(False), strict=True):
        assert type(found) is torch.Tensor
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    own, given = copy.deepcopy((model, inputs))
    report = sunstar.explain(own, *given)
    if fused:
        assert report.fused and not report.fallbacks, report
    return report


def rows(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def summed(terms, index, vertices=12):
    return terms.new_zeros(vertices, *terms.shape[1:]).index_add_(0, index, terms)
