"""Time MKL on the matmuls of a two-layer model, and print GFLOP/s as JSON: time_matmul.py ROWS THREADS."""

import json
import sys
import time

import torch


def best_seconds(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> float:
    times = []
    for _ in range(15):
        start = time.perf_counter()
        torch.mm(a, b, out=out)
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    rows = int(sys.argv[1])
    torch.set_num_threads(int(sys.argv[2]))
    speeds: dict[str, float] = {}
    for fan_in, fan_out in [(128, 64), (64, 40)]:
        x, weight, y = torch.rand(rows, fan_in), torch.rand(fan_out, fan_in), torch.rand(rows, fan_out)
        products = {
            f"matmul {fan_in}x{fan_out}": (x, weight.t(), y.clone()),
            f"matmul {fan_out}x{fan_in}": (y, weight, x.clone()),
            f"outer {fan_out}x{fan_in}": (y.t(), x, weight.clone()),
        }
        speeds |= {
            name: 2 * rows * fan_in * fan_out / best_seconds(*operands) / 1e9 for name, operands in products.items()
        }
    print(json.dumps(speeds))


if __name__ == "__main__":
    main()
