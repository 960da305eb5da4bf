"""Makes an unchanged graph network fast: `model = sunstar.accelerate(model)`."""

from ._accelerate import accelerate, accelerated, explain
from ._report import Fallback, Fused, Report
from ._vertex import mean, softmax, vertex

__all__ = ["Fallback", "Fused", "Report", "accelerate", "accelerated", "explain", "mean", "softmax", "vertex"]
