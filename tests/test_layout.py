"""The order of the folders, and what importing costs."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import tryspan

SOURCE = Path(tryspan.__file__).parent
ORDER = ["core", "streams", "middlewares", "telemetry", "http", "providers"]
SDKS = ("openai", "anthropic", "google")


def name_of(path):
    return ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")


FILES = {name_of(path): path for path in SOURCE.rglob("*.py")}


def imports_of(path, *, at_run_time=False):
    """Also those inside functions, and those for the type checker."""
    package = ".".join(path.parent.relative_to(SOURCE.parent).parts)
    tree = ast.parse(path.read_text(encoding="utf-8"))
    if at_run_time:
        tree.body = [node for node in tree.body if not (isinstance(node, ast.If) and "TYPE_CH" in ast.dump(node.test))]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (inner if (inner := f"{module}.{alias.name}") in FILES else module for alias in node.names)


GRAPH = {name: {each for each in imports_of(path) if each in FILES} for name, path in FILES.items()}


def rank(module):
    folder = [*module.split("."), ""][1]
    return ORDER.index(folder) if folder in ORDER else len(ORDER)


def test_no_import_goes_in_a_circle():
    assert sum(map(len, GRAPH.values())) > 300
    TopologicalSorter(GRAPH).prepare()


def test_a_folder_imports_only_from_those_before_it():
    assert [(name, each) for name in GRAPH for each in GRAPH[name] if rank(each) > rank(name)] == []


def test_no_middleware_imports_another():
    middlewares = [name for name in GRAPH if name.startswith("tryspan.middlewares.")]
    pairs = [(name.split(".")[2], each.split(".")[2]) for name in middlewares for each in GRAPH[name] & {*middlewares}]
    assert pairs and [pair for pair in pairs if pair[0] != pair[1]] == []


def test_only_a_providers_folder_imports_its_sdk_and_nothing_imports_the_exporters():
    importers = {
        name
        for name, path in FILES.items()
        for each in imports_of(path, at_run_time=True)
        if each.partition(".")[0] in (*SDKS, "tryspan_exporters")
    }
    assert {".".join(name.split(".")[1:3]) for name in importers} == {
        f"providers.{each}" for each in ("openai", "anthropic", "gemini")
    }


def test_the_type_checker_sees_the_same_public_names():
    nodes = ast.walk(ast.parse(FILES["tryspan"].read_text(encoding="utf-8")))
    typed = [alias.asname for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names if alias.asname]
    assert sorted(typed) == tryspan.__all__
    assert all(getattr(tryspan, name) for name in typed)


def test_the_kernel_and_the_middlewares_load_nothing_heavy():
    code = "import sys, opentelemetry.trace; api = set(sys.modules); from tryspan import wrap, Chain; "
    code += "print(*set(sys.modules) - api)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    heavy = ("openai", "anthropic", "google", "httpx", "pydantic", "wrapt", "opentelemetry.sdk", "sqlalchemy", "redis")
    assert "tryspan.middlewares.retry" in loaded
    assert [name for name in loaded if name.startswith(heavy)] == []
