"""What a deferred tensor could get wrong."""

import copy
import os
import pickle

import pytest
import sunstar
import torch
import torch.nn.functional as F
from conftest import check, edges, rows, summed
from torch.utils.checkpoint import checkpoint


def plain(x, index):
    return summed(x[index[0]].tanh(), index[1])


def accelerated(function, *inputs):
    with sunstar.accelerated(min_edges=0):
        return function(*inputs)


def test_a_graph_is_known_by_its_content():
    x, index = rows(12, 4), edges()
    for turn in range(20):
        # Neither of these changes the address or the version.
        (index.numpy() if turn % 2 else index.data)[:] = edges().numpy() if turn % 2 else edges()
        torch.testing.assert_close(accelerated(plain, x, index), plain(x, index))


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.mul_(2),
        lambda x: x.__setitem__(3, 0.0),
        lambda x: x[1:].zero_(),
        lambda x: F.relu(x, inplace=True),
    ],
)
@pytest.mark.parametrize("is_late", [False, True])
def test_an_input_may_be_edited_after_its_gather(write, is_late):
    def layer(x, index):
        x = x * 1
        terms = x[index[0]].tanh()
        total = summed(terms, index[1]).cumsum(0) if is_late else None
        write(x)
        return summed(terms, index[1]) if total is None else total, x

    check(layer, rows(12, 4), edges(), order=2)


def test_an_index_may_be_edited_after_its_gather():
    def layer(x, index):
        own = index[0].clone()
        first = x[own]
        own.copy_(index[1])
        return summed(first * x[own], own)

    check(layer, rows(12, 4).detach(), edges())


def test_a_result_may_be_edited_before_its_backward_pass():
    def layer(x, index):
        # The program's gradient reads its result, and torch's does not.
        weights = x[index[0]].exp()
        return summed(weights * x[index[0]], index[1]) / (summed(weights, index[1]) + 1)

    x, index = rows(12, 4), edges()
    found, expected = (
        torch.autograd.grad(y.mul_(3).square().sum(), x) for y in [accelerated(layer, x, index), layer(x, index)]
    )
    torch.testing.assert_close(found, expected)


def test_an_edit_that_we_cannot_see_is_an_error():
    x = rows(12, 4) * 1
    y = accelerated(plain, x, edges())
    x.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x * x

    @staticmethod
    def backward(ctx, cotangent):
        return cotangent * 3 * ctx.saved_tensors[0] ** 2


def scripted():
    def cube(x):
        return x * x * x

    return torch.jit.script(cube)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("make", [lambda: Cube.apply, scripted])
def test_code_that_we_cannot_see_gets_its_gradient(make):
    opaque = make()

    def layer(x, index):
        terms = x[index[0]].sin() * x[index[1]]
        return summed(opaque(terms) + terms, index[1]), opaque(summed(terms, index[1]))

    check(layer, rows(12, 4), edges(), order=2, fused=False, tolerance=1e-7)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpoints(use_reentrant):
    def layer(x, index):
        terms = x[index[0]].sin()
        return checkpoint(
            lambda x, terms: plain(x, index) + summed(terms.exp(), index[1]), x, terms, use_reentrant=use_reentrant
        )

    index, x = edges(), rows(12, 4)
    ours = x.detach().requires_grad_()
    accelerated(layer, ours, index).square().sum().backward()
    layer(x, index).square().sum().backward()
    torch.testing.assert_close(ours.grad, x.grad)


def test_views_see_later_writes():
    def layer(x, index):
        terms = x[index[0]] * 2
        zeros, corner = terms.new_zeros(12, 4), terms[:, :2]
        part, before = zeros[:, 1:], corner + 1
        zeros.index_add_(0, index[1], terms + 1)
        terms.mul_(3)
        return part, corner, summed(before, index[1]), x.clone().index_add_(0, index[1], terms)

    check(layer, rows(12, 4), edges(), fused=False)


def energy(position, index, keeps):
    vectors = position[index[0]] - position[index[1]]
    if keeps:
        vectors.requires_grad_()
    return summed(vectors.square().sum(1).exp(), index[1]).sum() + vectors.cumsum(0).sum(), vectors


def test_forces_by_edge_vectors_are_whole_or_refused():
    def forces(position, index, keeps=True):
        total, vectors = energy(position, index, keeps)
        return torch.autograd.grad(total, vectors, create_graph=True)

    check(forces, rows(12, 3), edges(), fused=False)
    with pytest.raises(RuntimeError, match="its gradient would lack that part"):
        accelerated(forces, rows(12, 3), edges(), False)


@pytest.mark.parametrize("ask", [torch.Tensor.retain_grad, lambda it: it.register_hook(print)])
def test_a_late_hook_on_a_fused_value_is_refused(ask):
    with pytest.raises(RuntimeError, match="its gradient would lack that part"):
        accelerated(lambda *given: ask(energy(*given)[1]), rows(12, 3), edges(), False)
    total, vectors = accelerated(energy, rows(12, 3), edges(), False)
    ask(vectors)
    with pytest.raises(RuntimeError, match="its gradient would lack that part"):
        total.backward()


def test_an_early_hook_sees_the_whole_gradient():
    def layer(x, index):
        terms = x[index[0]] * 2
        terms.register_hook(lambda gradient: None if gradient is None else gradient * 5)
        return summed(terms.sin(), index[1])

    check(layer, rows(12, 4), edges(), fused=False)


def test_what_outlives_the_call_is_a_plain_tensor():
    def layer(x, index):
        weights = x[index[0]].sigmoid()
        return {"sum": summed(weights * x[index[1]], index[1]), "kept": [weights, weights > 0.5, weights[:, 0]]}

    check(layer, rows(12, 4), edges())


def test_each_operation_keeps_its_own_gradient_mode():
    def layer(x, index):
        terms = x[index[0]]
        with torch.no_grad():
            frozen = terms.exp()
        total = summed(terms * frozen, index[1])
        with torch.no_grad():
            assert total.cumsum(0).grad_fn is None
        return total, frozen

    x, index = rows(12, 4), edges()
    check(layer, x, index)
    with torch.inference_mode():
        torch.testing.assert_close(accelerated(plain, x, index), plain(x, index))


def test_autocast_gives_torchs_types():
    def layer(x, w, index):
        with torch.autocast("cpu", torch.bfloat16):
            return summed(F.linear(x[index[0]], w), index[1]), plain(x, index)

    check(layer, torch.randn(12, 4), torch.randn(4, 4, requires_grad=True), edges(), fused=False, tolerance=1e-5)


def test_dropout_follows_torchs_generator_and_is_the_same_wherever_it_is_used():
    def layer(x, index):
        terms = F.dropout(F.dropout(x[index[0]], 0.2).abs(), 0.25)
        return summed(terms, index[1]).cumsum(0), terms

    def draw(seed):
        torch.manual_seed(seed)
        return accelerated(layer, x, index)

    x, index = torch.ones(12, 4, dtype=torch.float64, requires_grad=True), edges(12, 5000)
    total, terms = draw(1)
    torch.testing.assert_close(total, summed(terms, index[1]).cumsum(0))
    torch.testing.assert_close(terms.unique(), torch.tensor([0, 1 / 0.6], dtype=torch.float64))
    assert abs((terms == 0).double().mean() - 0.4) < 0.02
    torch.testing.assert_close(torch.autograd.grad(total[-1].sum(), x)[0], summed(terms, index[0]))
    assert torch.equal(terms, draw(1)[1]) and not torch.equal(terms, draw(2)[1])


def test_equal_sizes_are_not_taken_for_equal_axes():
    def layer(x, w, index):
        terms = x[index[0]] * w + w[:, None]
        return summed(terms, index[1]) + terms, summed(terms.sum(1) * terms, index[1]), summed(terms.T, index[1])

    check(layer, rows(12, 12), rows(12), edges(12, 12), fused=False)


@pytest.mark.parametrize("count", [0, 1])
def test_graphs_with_hardly_an_edge(count):
    check(plain, rows(12, 4), torch.zeros(2, count, dtype=torch.long), fused=False)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x, index: x.index_select(0, index[0] + 12),
        lambda x, index: x.index_select(0, index[0] - 12),
        lambda x, index: summed(x[index[0]], index[1] + 12),
        lambda x, index: summed(x[index[0]], index[1, 1:]),
        lambda x, index: x[index[0]] + x,
        lambda x, index: x[index[0]].view(-1, 7),
        lambda x, index: x[index[0]].sum(2),
        lambda x, index: x[index[0]][:, 4],
        lambda x, index: F.linear(x[index[0]], x[:, 1:]),
        lambda x, index: x[index[0]] @ x[:4].float(),
    ],
)
def test_torchs_errors_are_raised(mistake):
    with pytest.raises((RuntimeError, IndexError)) as expected:
        mistake(rows(12, 4), edges())
    with pytest.raises(expected.type):
        accelerated(mistake, rows(12, 4), edges())
    assert not torch._C._len_torch_function_stack()


def test_a_second_backward_pass_needs_the_graph_retained():
    x = rows(12, 4)
    total = accelerated(plain, x, edges()).sum()
    first = torch.autograd.grad(total, x, retain_graph=True)
    assert torch.equal(first[0], torch.autograd.grad(total, x)[0])
    with pytest.raises(RuntimeError, match="a second time"):
        total.backward()


def test_a_number_that_keeps_changing_is_not_compiled_for_each():
    x, index, before = rows(12, 4), edges(), sunstar._program.compiled.cache_info().misses
    for step in range(60):

        def layer(x, index, step=step):
            return summed(x[index[0]] * (step + 0.5), index[1])

        torch.testing.assert_close(accelerated(layer, x, index), layer(x, index))
    assert sunstar._program.compiled.cache_info().misses - before <= 17


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.edge = torch.nn.Linear(4, 4)

    def forward(self, x, index):
        return summed(self.edge(x[index[0]] * x[index[1]]).tanh(), index[1])


def test_the_model_is_still_the_model():
    model, x, index = Network(), torch.randn(12, 4), edges()
    expected, keys, seen = model(x, index), list(model.state_dict()), []
    assert sunstar.accelerate(sunstar.accelerate(model), min_edges=0) is model and type(model) is Network
    assert list(model.state_dict()) == keys
    for twin in [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]:
        assert "Fused" in type(twin(x, index).grad_fn).__name__
        torch.testing.assert_close(twin(x, index), expected)
        torch.nn.init.zeros_(twin.edge.weight)
        assert not torch.allclose(twin(x, index), expected)
    model.edge.register_forward_hook(lambda _, given, result: seen.append(result))
    torch.testing.assert_close(model(x, index), expected)
    torch.testing.assert_close(seen[0], F.linear(x[index[0]] * x[index[1]], model.edge.weight, model.edge.bias))


def test_a_small_graph_stays_with_torch():
    model = sunstar.accelerate(Network(), min_edges=61)
    assert "Fused" not in type(model(torch.randn(12, 4), edges(12, 60)).grad_fn).__name__
    assert "Fused" in type(model(torch.randn(12, 4), edges(12, 61)).grad_fn).__name__
    with pytest.raises(ValueError, match="min_edges is -1"):
        sunstar.accelerate(Network(), min_edges=-1)


def test_threads_never_change_the_bits_and_a_forked_child_works():
    x, index, threads = torch.randn(12, 64), edges(12, 50_000), torch.get_num_threads()
    expected = accelerated(plain, x, index)
    torch.set_num_threads(1)
    try:
        assert torch.equal(accelerated(plain, x, index), expected)
        if (child := os.fork()) == 0:
            os._exit(int(not torch.equal(accelerated(plain, x, index), expected)))
        assert os.waitpid(child, 0)[1] == 0
    finally:
        torch.set_num_threads(threads)


def test_distributed_data_parallel(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", world_size=1, rank=0)
    try:
        model, x, index = Network(), torch.randn(12, 4), edges()
        shared = torch.nn.parallel.DistributedDataParallel(sunstar.accelerate(copy.deepcopy(model), min_edges=0))
        for each in [model, shared] * 2:
            each(x, index).square().sum().backward()
        torch.testing.assert_close(shared.module.edge.weight.grad, model.edge.weight.grad)
    finally:
        torch.distributed.destroy_process_group()


def test_explain_names_the_users_lines_and_the_bytes():
    def layer(x, index):
        return summed(x[index[0]].sin(), index[1]), x[index[1]].cumsum(1)

    report = sunstar.explain(layer, rows(12, 4), edges())
    assert [(it.edges, it.saved_bytes) for it in report.fused] == [(60, 2 * 60 * 4 * 8)]
    line = f"{__file__}:{layer.__code__.co_firstlineno + 1}"
    assert f"{line}: torch ran cumsum, since there is no rule for it" in str(report)


def test_the_profiler_changes_no_result():
    model, x, index = Network().double(), rows(12, 4), edges()
    expected = torch.autograd.grad(model(x, index).square().sum(), x)
    with torch.profiler.profile(record_shapes=True):
        y = sunstar.accelerate(model, min_edges=0)(x, index)
    assert type(y) is torch.Tensor
    torch.testing.assert_close(torch.autograd.grad(y.square().sum(), x), expected)


@pytest.mark.parametrize("bounds", ["min", "both", "tensor", "root"])
def test_a_clamp_at_its_bound_has_the_gradient_of_this_torch(bounds):
    def call(x, limit, index):
        gaps = x[index[0]] - x[index[1]]
        clamped = {
            "min": lambda: gaps.clamp_min(0),
            "both": lambda: gaps.clamp(-1, 0),
            "tensor": lambda: gaps.clamp(min=limit),
            "root": lambda: gaps.square().sum(1, keepdim=True).clamp(min=0).sqrt(),
        }
        return summed(clamped[bounds]() * (x[index[0]] + 1), index[1])

    check(call, (2 * rows(12, 3)).round().detach().requires_grad_(), 0 * rows(3).detach(), edges())


def test_rows_of_vertices_that_the_user_holds_have_their_whole_gradient_and_attributes():
    def call(x, index):
        h = summed(x[index[0]] * x[index[1]], index[1])
        h.tag = 3
        return torch.autograd.grad(h.relu().sum() + h.square().sum(), h)[0] * h.tag

    check(call, rows(12, 3), edges(), order=0)


@pytest.mark.parametrize("write", ["norm", "init", "embedding"])
def test_a_gathered_tensor_may_be_written_to_as_a_later_operand(write):
    def call(x, mean, index):
        terms = x[index[0]] - mean
        {
            "norm": lambda: F.batch_norm(x, mean, torch.ones_like(mean), training=True),
            "init": lambda: torch.nn.init.constant_(x, 1.0),
            "embedding": lambda: F.embedding(index[0, :1], x, max_norm=0.1),
        }[write]()
        return summed(terms, index[1])

    check(call, rows(12, 3).detach(), rows(3).detach(), edges())


def test_a_graph_that_inference_saw_first_can_be_trained_on():
    x, index = rows(12, 3), edges(count=61)
    with torch.inference_mode(), sunstar.accelerated(min_edges=0):
        x[index[0]].sum()
    check(lambda x, index: (x[index[0]] * x[index[1]]).sum(1), x, index, fused=False)


def test_transforms_run_in_torch_beside_deferred_tensors():
    def call(x, index):
        h = summed(x[index[0]], index[1])
        slope = torch.func.grad(lambda y: summed(y[index[0]].square(), index[1]).sum())(x)
        return slope, torch.func.jvp(lambda y: y * h, (x,), (x,))

    check(call, rows(12, 3).detach(), edges(), fused=False)


def test_a_batch_of_cotangents_is_refused_and_export_sees_the_models_own_code():
    class Product(torch.nn.Module):
        def forward(self, x, index):
            return x.new_zeros(x.shape).index_add_(0, index[1], x[index[0]] * x[index[1]])

    model, x, index = sunstar.accelerate(Product(), min_edges=0), rows(12, 3), edges()
    with pytest.raises(RuntimeError, match="vectorize=False"):
        torch.autograd.functional.jacobian(lambda x: model(x, index), x, vectorize=True)
    torch.testing.assert_close(torch.export.export(model, (x, index)).module()(x, index), Product()(x, index))


def test_a_maximum_into_a_full_tensor_is_fused():
    def call(x, index):
        terms = x[index[0]] * x[index[1]]
        return torch.full_like(x, -9.0).scatter_reduce(0, index[1, :, None].expand_as(terms), terms, "amax")

    check(call, rows(12, 3), edges())
