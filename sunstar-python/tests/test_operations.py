"""Each rule against torch: values, gradients and second derivatives."""

import pytest
import torch
import torch.nn.functional as F
from conftest import check, edges, rows, summed

# Each takes rows of [2, 3] from sources and from destinations, and a shared [3, 3]. A group is one program.
FUSED = {
    "arithmetic": lambda a, b, w: [a + b, 1 - a, a * w[0], 2 / (b * b + 1), -a / 3, a**2, 2**b, (a * a + 1) ** -0.5],
    "functions": lambda a, b, w: [a.exp(), a.sin(), b.cos(), a.tanh(), a.abs().log1p(), a.expm1(), torch.atan2(a, b)],
    "roots": lambda a, b, w: [
        (a * a + 1).sqrt(),
        (b.abs() + 1).rsqrt(),
        a.exp().log(),
        (a.sigmoid() / 2).acos(),
        a.erf(),
    ],
    "activations": lambda a, b, w: [F.relu(a), F.leaky_relu(a, 0.2), F.elu(b, 0.5), F.silu(a), F.gelu(a), F.selu(b)],
    "smooth": lambda a, b, w: [F.gelu(a, approximate="tanh"), F.softplus(a * 9, 2), F.logsigmoid(b), F.mish(a)],
    "choices": lambda a, b, w: [
        torch.where(a > b, a, 0.5),
        a.masked_fill((b < 0) & ~(a < 1), 2.0),
        a * (b >= 0),
        a * (b > 0).double(),
        a.clamp(-0.5, 0.5),
        torch.max(a, b),
    ],
    "reductions": lambda a, b, w: [a.sum(-1), a.mean((1, 2)), b.amax(1, keepdim=True), a.norm(dim=-1), a.norm(1, 1)],
    "weights": lambda a, b, w: [
        a.softmax(1),
        F.log_softmax(b, dim=-1),
        F.normalize(a, dim=2),
        F.layer_norm(a, [3], w[0], w[1]),
    ],
    "shapes": lambda a, b, w: [
        a.view(-1, 6),
        a.transpose(1, 2).reshape(-1, 6),
        a[:, 1],
        a[..., None, 1:],
        a.unsqueeze(1).expand(-1, 2, -1, -1),
        a[:, :1].squeeze(1),
        a.repeat(1, 2, 1),
    ],
    "joins": lambda a, b, w: [
        torch.cat([a, b], -1),
        torch.stack([a, b], 1),
        *a.chunk(2, -1),
        *b.unbind(1),
        a.detach() * b,
    ],
    "products": lambda a, b, w: [
        F.linear(a * b, w, w[0]),
        a.tanh() @ w,
        a @ w[0],
        a @ b.transpose(1, 2),
        torch.linalg.cross(a, b),
    ],
    "einsum": lambda a, b, w: [
        torch.einsum("eij,ekj->eik", a, b),
        torch.einsum("eij,jk,eik->ei", a, w, b),
        torch.einsum("eij->e", a),
    ],
    "in place": lambda a, b, w: [(a * 2).add_(b).mul_(3), F.relu(a + b, inplace=True), (a - b).clamp_(min=0)],
}


def message_passing(message):
    def layer(x, w, index):
        terms = message(x[index[0]], x.index_select(0, index[1]), w)
        return summed(torch.cat([it.reshape(index.shape[1], -1) for it in terms], 1), index[1])

    return layer


@pytest.mark.parametrize("name", FUSED)
def test_fused_operations_match_torch(name):
    check(message_passing(FUSED[name]), rows(12, 2, 3), rows(3, 3), edges(), order=2)


@pytest.mark.parametrize(
    "message",
    [
        lambda a, b, w: [a.cumsum(1) * b],
        lambda a, b, w: [a - a.mean(0)],
        lambda a, b, w: [a.sort(-1).values, a.max(1)[0]],
        lambda a, b, w: [a.float().double() + b],
        lambda a, b, w: [a.permute(1, 0, 2).flip(0).permute(1, 0, 2)],
        lambda a, b, w: [a * b.sum().item()],
        lambda a, b, w: [torch.add(a, b, alpha=2)],
    ],
)
def test_what_has_no_rule_runs_in_torch(message):
    report = check(message_passing(message), rows(12, 2, 3), rows(3, 3), edges(), fused=False)
    assert report.fallbacks and all(__file__ in it.line for it in report.fallbacks)


@pytest.mark.parametrize("how", ["sum", "mean", "amax", "amin"])
@pytest.mark.parametrize("start, include_self", [(0.0, False), (0.0, True), (1.0, False), (1.0, True)])
def test_scatters_treat_ties_and_empty_rows_as_torch_does(how, start, include_self):
    def layer(x, index):
        terms, spread = x[index[0]], index[1].view(-1, 1).expand(-1, 4)
        return terms.new_full((12, 4), start).scatter_reduce_(0, spread, terms, how, include_self=include_self)

    check(layer, torch.randint(-1, 3, (12, 4)).double().requires_grad_(), edges())


def test_a_softmax_by_hand_is_one_pass():
    def layer(x, index):
        score, spread = x[index[0]] * x[index[1]] * 50, index[1].view(-1, 1).expand(-1, 4)
        peak = score.new_zeros(12, 4).scatter_reduce(0, spread, score.detach(), "amax", include_self=False)
        weights = (score - peak[index[1]]).exp()
        return summed(weights / (summed(weights, index[1]) + 1e-16)[index[1]] * x[index[0]], index[1])

    (fused,) = check(layer, rows(12, 4), edges(), order=2, tolerance=1e-7).fused
    assert "(1 sweeps)" in fused.plan.splitlines()[0]


def test_third_derivatives_of_an_edge_network():
    def layer(x, w, index):
        return summed(F.silu(F.linear((x[index[0]] - x[index[1]]).sin(), w)), index[1])

    check(layer, rows(12, 3), rows(5, 3), edges(), order=3, tolerance=1e-7)


def test_two_sets_of_vertices_and_sums_at_both_ends():
    def layer(users, items, weight, index):
        terms = users[index[0]] * items[index[1]] * weight
        return summed(terms, index[0]), summed(terms, index[1], 10)

    check(layer, rows(12, 4), rows(10, 4), rows(60, 1), edges())
