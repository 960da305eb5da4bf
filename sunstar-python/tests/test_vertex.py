"""The vertex-centric language, against a loop over the vertices."""

import pytest
import sunstar
import torch
import torch.nn.functional as F
from conftest import derivatives, edges, rows


@sunstar.vertex
def attention(v, slope):
    alpha = sunstar.softmax(F.leaky_relu(u.left + v.right, slope) for u in v.in_neighbors)
    return sum(u.h * a.unsqueeze(-1) for u, a in zip(v.in_neighbors, alpha, strict=True))


def each_vertex(index, body):
    return torch.stack([body(v, index[0, index[1] == v], index[1] == v) for v in range(12)])


def test_attention_is_one_program_with_the_loops_values_and_gradients():
    def by_hand(h, left, right):
        weights = lambda v, near: F.leaky_relu(left[near] + right[v], 0.2).softmax(0)
        return each_vertex(index, lambda v, near, _: (h[near] * weights(v, near).unsqueeze(-1)).sum(0))

    def ours(h, left, right):
        return attention(index, 0.2, h=h, left=left, right=right)

    index, tables = edges(), [rows(12, 2, 3), rows(12, 2), rows(12, 2)]
    torch.testing.assert_close(derivatives(ours, tables, tables, 2), derivatives(by_hand, tables, tables, 2))
    report = sunstar.explain(ours, *tables)
    assert len(report.fused) == 1 and not report.fallbacks and "(1 sweeps)" in report.fused[0].plan


def test_modules_edge_rows_and_the_other_reductions():
    network, index, x, weight = torch.nn.Linear(8, 4).double(), edges(), rows(12, 4), rows(60)

    @sunstar.vertex
    def layer(v):
        messages = [network(torch.cat([u.x, u.x - v.x])) * u.edge.weight for u in v.in_neighbors]
        return max(messages) - min(it.cumsum(0) for it in messages) + sunstar.mean(messages) * v.in_degree + v.x[0]

    def by_hand(v, near, is_in):
        messages = network(torch.cat([x[near], x[near] - x[v]], 1)) * weight[is_in, None]
        return x[v, 0] + (messages.amax(0) - messages.cumsum(1).amin(0) + messages.sum(0) if len(near) else x[v] * 0)

    torch.testing.assert_close(layer(index, x=x, weight=weight), each_vertex(index, by_hand))


@pytest.mark.parametrize(
    "body, words",
    [
        (lambda v: sum(u.y for u in v.in_neighbors), "there is no table 'y'"),
        (lambda v: sum(u.edge.x for u in v.in_neighbors), "'x' has 12 rows, but there are 60 edges"),
        (lambda v: sum(u.x + u.x[:3] for u in v.in_neighbors), "must match the size"),
        (lambda v: v.x * sum(1 for _ in v.in_neighbors), "needs a value for each"),
        (lambda v: v.x / len(list(v.in_neighbors)), "is `v.in_degree`"),
        (lambda v: v.x if v.x[0] > 0 else -v.x, "cannot branch"),
        (lambda v: torch.stack([u.x for u in v.in_neighbors]), "joins two neighbours"),
    ],
)
def test_a_mistake_names_its_line(body, words):
    with pytest.raises(TypeError, match=words) as raised:
        sunstar.vertex(body)(edges(), x=rows(12, 4))
    assert str(raised.value).startswith(f"{__file__}:{body.__code__.co_firstlineno}: ")


def test_a_forgotten_reduction_is_refused():
    with pytest.raises(TypeError, match="must return rows of the vertex"):
        sunstar.vertex(lambda v: [u.x for u in v.in_neighbors])(edges(), x=rows(12, 4))


def test_products_and_whole_reductions_of_rows_are_fused_and_other_functions_are_told_of():
    @sunstar.vertex
    def layer(v, matrix):
        scale = 1 / (v.in_degree + v.h.size(-1)) * v.a.softmax(-1)
        return scale * sum((u.h @ v.h + (u.h - v.h).sum()) * (matrix @ u.h) for u in v.in_neighbors)

    def by_hand(v, near, _):
        return ((h[near] @ h[v] + (h[near] - h[v]).sum(1))[:, None] * h[near] @ matrix.T).sum(0) / (len(near) + 3)

    index, h, a, matrix = edges(), rows(12, 3), rows(12), rows(2, 3)
    torch.testing.assert_close(layer(index, matrix, h=h, a=a), each_vertex(index, by_hand))
    report = sunstar.explain(layer, index, matrix, h=h, a=a)
    assert len(report.fused) == 1 and not report.fallbacks, report
    other = sunstar.vertex(lambda v: sum(u.h.cumsum(0) for u in v.in_neighbors))
    assert "cumsum" in str(sunstar.explain(other, index, h=h))
