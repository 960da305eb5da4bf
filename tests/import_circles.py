"""Fail if Rust files import one another in a circle: import_circles.py SOURCE_FOLDER...

A file depends on the file that defines a name that it imports or writes a path to, whatever re-exports lie between.
Passing a name on with `pub use` is no dependency, and unit tests may use anything.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

Names = tuple[str, ...]
# For each file, the files that it depends on, and for which names.
Graph = dict[Path, dict[Path, set[str]]]

NOT_CODE = re.compile(r"""//[^\n]*|/\*.*?\*/|\br(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.DOTALL)
ITEM = re.compile(
    r"(?P<public>\bpub(?:\([^)]*\))?\s+)?\buse\s+(?P<tree>[\w{][^;]*);"
    r"|\bmod\s+(?P<inline>\w+)\s*\{"
    r"|(?P<brace>[{}])"
    r"|(?<!\w)(?<![^.]\.)(?<!::)(?P<path>\w+(?:::\w+)*)"
)


@dataclass
class Module:
    file: Path
    imports: dict[str, Names] = field(default_factory=dict)
    paths: set[Names] = field(default_factory=set)


def leaves(tree: str) -> Iterator[tuple[str, Names]]:
    """Each name that a `use` brings in, with its path."""
    prefixes: list[Names] = [()]
    for text, alias, end in re.findall(r"([\w:*]*)(?:\s+as\s+(\w+))?\s*([{},])", f"{tree},"):
        path = prefixes[-1] + tuple(filter(None, text.split("::")))
        if end == "{":
            prefixes.append(path)
        elif text:
            path = path[:-1] if path[-1] == "self" else path
            yield alias or path[-1], path
        if end == "}":
            prefixes.pop()


def read(file: Path) -> Module:
    module = Module(file)
    # For each open brace, the module that it starts, if any.
    blocks: list[str | None] = []

    def from_file(path: Names) -> Names:
        for _ in filter(None, blocks):
            path = path[1:] if path[:1] == ("super",) else path
        return path

    for item in ITEM.finditer(NOT_CODE.sub(" ", file.read_text())):
        if item["brace"] == "}":
            blocks.pop()
        elif item["brace"] or item["inline"]:
            blocks.append(item["inline"])
        elif "tests" in blocks:
            continue
        elif item["path"]:
            module.paths.add(from_file(tuple(item["path"].split("::"))))
        else:
            for name, written in leaves(item["tree"]):
                path = from_file(written)
                if path != (name,):
                    module.imports[name] = path
                if not item["public"]:
                    module.paths.add(path)
    return module


def resolve(modules: dict[Names, Module], at: Names, path: Names) -> Path | None:
    """The file that defines what `path` names in the module `at`. A module itself is defined by none."""
    if not path:
        return None
    first, rest = path[0], path[1:]
    imported = modules[at].imports.get(first)
    if first in ("crate", "super", "self"):
        return resolve(modules, {"crate": (), "super": at[:-1], "self": at}[first], rest)
    # A function may have the name of its module.
    if (*at, first) in modules and (rest or not imported):
        return resolve(modules, (*at, first), rest)
    if imported and (imported[0] != first or (*at, first) in modules):
        return resolve(modules, at, imported + rest)
    return modules[at].file


def dependencies(folder: Path) -> Graph:
    modules = {}
    for file in sorted(set(folder.rglob("*.rs")) - {folder / "main.rs"}):
        names = file.relative_to(folder).with_suffix("").parts
        modules[names[:-1] if names[-1] == "mod" or names == ("lib",) else names] = read(file)
    graph: Graph = {module.file: {} for module in modules.values()}
    for at, module in modules.items():
        for path in module.paths:
            if (source := resolve(modules, at, path)) and source != module.file:
                graph[module.file].setdefault(source, set()).add(next(filter(str.istitle, path), path[-1]))
    return graph


def shortest_circle(graph: Graph, start: Path) -> list[Path]:
    routes = [[start]]
    seen: set[Path] = set()
    for route in routes:
        for file in sorted(graph[route[-1]].keys() - seen):
            if file == start:
                return route
            seen.add(file)
            routes.append([*route, file])
    return []


def circles(graph: Graph) -> Iterator[str]:
    """The shortest circle through each file that is on one."""
    for circle in {frozenset(each): each for file in graph if (each := shortest_circle(graph, file))}.values():
        steps = zip(circle, [*circle[1:], circle[0]], strict=True)
        yield "".join(f"{file} takes {', '.join(sorted(graph[file][to]))} from {to}\n" for file, to in steps)


def main() -> None:
    if found := [circle for folder in sys.argv[1:] for circle in circles(dependencies(Path(folder)))]:
        sys.exit("\n".join([*found, f"Circles of imports: {len(found)}. Move what both files need into a third."]))


if __name__ == "__main__":
    main()
