"""The bundled layers use only what an outsider can. import-linter checks their imports; this checks their names."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import amq
from amq import layer, layers

SOURCES = sorted(Path(layers.__file__).parent.glob("*/**/*.py"))
PUBLIC = {"amq": {*amq.__all__, "__version__", "layer"}, "amq.layer": set(layer.__all__)}
# A named tuple's documented methods, and the socket that the NATS client leaves open.
NOT_AMQS = {"_asdict", "_fields", "_replace", "_transport"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in NOT_AMQS


def defined_in(tree):
    """The functions of a file, and the attributes that its classes give themselves."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("self", "cls"):
            names.add(node.attr)
    return names


def trespasses(source):
    tree = ast.parse(source)
    own = defined_in(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module in PUBLIC:
            yield from (alias.name for alias in node.names if alias.name not in PUBLIC[node.module])
        elif isinstance(node, ast.ImportFrom) and node.module == "amq.layers":
            yield "amq.layers"
        elif isinstance(node, ast.Attribute):
            module = {"amq": "amq", "layer": "amq.layer", "amq.layer": "amq.layer"}.get(ast.unparse(node.value))
            if module and node.attr not in PUBLIC[module]:
                yield node.attr
            # A file may know its own objects, but `self.queue._root` is not the `_root` of its own class.
            is_own = node.attr in own and isinstance(node.value, ast.Name)
            if is_private(node.attr) and not is_own:
                yield node.attr


def test_no_bundled_layer_touches_a_private_name():
    assert len(SOURCES) > 50
    used = {str(path): list(trespasses(path.read_text(encoding="utf-8"))) for path in SOURCES}
    assert {path: names for path, names in used.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "layer.Queue._of(root)",
        "call._caller",
        "layer.files",
        "amq.base",
        "from amq import layers",
        "from amq.layer import outside",
        "self._root = self.queue._root",
    ],
)
def test_the_check_sees_a_private_name(source):
    assert list(trespasses(source))


def test_the_public_names_are_loaded_only_on_use():
    script = "import sys, amq.layer; print(*sorted(name for name in sys.modules if name.startswith('amq')))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "amq amq.layer\n"
    assert all(getattr(layer, name) for name in layer.__all__)
