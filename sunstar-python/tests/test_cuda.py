"""CUDA. Torch cannot use the simulated GPU, so there the driver lends the memory and the stream in its place."""

import ctypes

import pytest
import torch
import torch_geometric.nn as gnn
from conftest import check, edges, rows
from sunstar import _call, accelerated


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no GPU")
def test_attention_on_a_card_in_a_stream_of_the_users():
    with torch.cuda.stream(torch.cuda.Stream()):
        check(gnn.GATConv(6, 4, heads=2).double().cuda(), rows(12, 6).detach().cuda().requires_grad_(), edges().cuda())


def test_attention_on_the_simulator_in_lent_memory(monkeypatch):
    try:
        driver = ctypes.CDLL("libcuda.so")
        driver.gpu_sim_reset()
    except (OSError, AttributeError):
        pytest.skip("there is no simulated GPU; run this under tests/gpu-sim/run")
    device, word, stream = _call._core.Device.cuda(0), ctypes.c_uint64, ctypes.c_uint64()
    assert driver.cuStreamCreate(ctypes.byref(stream), 1) == 0

    class Mirrored(_call._Memory):
        def allocate(self, size):
            address = word()
            assert driver.cuMemAlloc_v2(ctypes.byref(address), word(size)) == 0
            return address.value, None

        def lend(self, tensors):
            lent = []
            for start, shape, dtype, tensor in super().lend(tensors):
                lent.append((self.allocate(tensor.nbytes)[0], shape, dtype, None))
                assert driver.cuMemcpyHtoD_v2(word(lent[-1][0]), word(start), word(tensor.nbytes)) == 0
            return lent

    layer, x, index = gnn.GATConv(6, 4, heads=2).double(), rows(12, 6), edges()
    expected = layer(x, index)
    monkeypatch.setattr(_call, "_Memory", Mirrored)
    monkeypatch.setattr(_call, "_device", lambda _: (device, stream.value))
    with accelerated(min_edges=0):
        found = layer(x, index)
    assert "Fused" in type(found.grad_fn).__name__
    torch.testing.assert_close(*([y, *torch.autograd.grad(y.square().sum(), x)] for y in [found, expected]))
