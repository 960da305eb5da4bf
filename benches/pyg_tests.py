"""A pytest plugin that runs PyG's own tests with acceleration on, and counts the layers that leave torch no scatter.

PYTHONPATH=benches pytest -p pyg_tests PYG_CHECKOUT/test/nn/conv
"""

from collections import defaultdict
from typing import Any

import sunstar
import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

SCATTERS = ("scatter_add", "scatter_reduce", "index_add", "index_reduce", "scatter.reduce")

#: For each layer that has been called on a plain list of edges: whether torch scattered rows, in each such call.
scattered: dict[str, list[bool]] = defaultdict(list)


def pytest_sessionstart() -> None:
    call = torch.nn.Module.__call__

    def watched(layer: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        lists = [it for it in [*args, *kwargs.values()] if type(it) is Tensor and it.dtype == torch.long]
        is_plain = any(it.layout == torch.strided and it.dim() == 2 and it.shape[1] > 1 for it in lists)
        is_counted = isinstance(layer, MessagePassing) and type(layer).__module__.startswith("torch_geometric.nn.conv")
        if not is_plain or not is_counted or torch.autograd._profiler_enabled():
            with sunstar.accelerated(min_edges=0):
                return call(layer, *args, **kwargs)
        with torch.profiler.profile(record_shapes=True) as profile, sunstar.accelerated(min_edges=0):
            result = call(layer, *args, **kwargs)
        shapes = [it.input_shapes[0] for it in profile.events() if any(name in it.name for name in SCATTERS)]
        scattered[type(layer).__name__].append(any(len(shape) > 1 for shape in shapes))
        return result

    MessagePassing.__call__ = watched


def pytest_terminal_summary(terminalreporter: Any) -> None:
    always = sorted(name for name, calls in scattered.items() if all(calls))
    sometimes = sorted(name for name, calls in scattered.items() if any(calls) and name not in always)
    terminalreporter.write_line(f"Of {len(scattered)} layers, torch scatters rows in every call of {always},")
    terminalreporter.write_line(f"and in some calls of {sometimes}.")
