"""Rules about the source that the import contracts cannot express."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import stream_dp

PACKAGE = Path(stream_dp.__file__).parent


def test_only_the_spec_and_the_ways_of_spending_ask_a_metrics_mode():
    asking = [
        f"{path.relative_to(PACKAGE)}:{node.lineno}"
        for path in PACKAGE.rglob("*.py")
        if not any(path.is_relative_to(PACKAGE / folder) for folder in ("spec", "privacy/spending"))
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        and node.attr in ("mode", "mode_field", "bounds", "cumulative", "max_windows")
        and any(word in ast.unparse(node.value).rpartition(".")[2] for word in ("metric", "definition"))
    ]
    assert asking == []


def test_no_modules_import_each_other_in_a_circle():
    """Also not through an import inside a function, or one that is only for types."""
    graph = grimp.build_graph("stream_dp", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules)
