"""Sets Sunstar's figures beside the peers', and judges the goals, which are for an H100."""

from steps import Figures
from work import EPOCHS, NETWORKS

COPY_SHARE, GAT_RATIO = 70, 5


def summarise(figures: Figures, judges: bool) -> list[str]:
    def cell(name: str) -> str:
        return f"{figures[name]:.3g}" if name in figures else ""

    def beside(task: str, peer: str, goal: float | None) -> str:
        ours, theirs = figures.get(f"{task}, Sunstar, ms"), figures.get(f"{task}, {peer}, ms")
        ratio = f"{theirs / ours:.2f}{verdict(theirs / ours, goal)}" if ours and theirs else ""
        return f"{cell(f'{task}, {peer}, ms')} | {ratio}"

    def verdict(figure: float, goal: float | None) -> str:
        return "" if goal is None or not judges else f" ({'meets' if figure >= goal else 'MISSES'} {goal})"

    sweeps = [
        f"| {task} | {cell(f'{task}, Sunstar, ms')} | {share:.0f}{verdict(share, COPY_SHARE)} "
        f"| {beside(task, 'cuSPARSE', 1)} |"
        for name, share in figures.items()
        if (task := name.removesuffix(", Sunstar, % of copy")) != name
    ]
    epochs = [
        f"| {epoch.name} | {cell(f'{epoch.name}, Sunstar, ms')} "
        f"| {beside(epoch.name, 'PyG', GAT_RATIO if epoch.model == 'gat' else None)} "
        f"| {beside(epoch.name, 'compiled PyG', None)} |"
        for epoch in EPOCHS
        if any(name.startswith(f"{epoch.name},") for name in figures)
    ]
    networks = [
        f"| {name} | {cell(f'{name}, Sunstar, ms')} | {beside(name, 'PyTorch', None)} |"
        for name in NETWORKS
        if f"{name}, PyTorch, ms" in figures
    ]
    return [
        *table(["sweep", "ms", "% of copy bandwidth", "cuSPARSE, ms", "ratio"], sweeps),
        *table(["epoch", "ms", "PyG, ms", "ratio", "compiled PyG, ms", "ratio"], epochs),
        *table(["edge network", "ms", "PyTorch, ms", "ratio"], networks),
    ]


def table(columns: list[str], rows: list[str]) -> list[str]:
    return [f"| {' | '.join(columns)} |", "|---|" + "--:|" * (len(columns) - 1), *rows, ""] if rows else []
