"""The layers' import directions, and the public names."""

import ast
import builtins
import graphlib
import subprocess
import sys
from functools import cache

import pytest
from support import DATA, ROOT

import streamfold
import streamfold.aio
import streamfold.django
import streamfold.otel
import streamfold.testing
import streamfold.web

LAYERS = [
    "_vocabulary",
    "_schema",
    "_rendering",
    "_pipeline",
    "_providers",
    "_engine",
    "_client",
    "_surfaces",
]
UPWARD_IMPORTS = {
    # A response parses and shows itself, and its pickles keep it in `_vocabulary`.
    ("response.py", "_schema"),
    ("response.py", "_rendering"),
    # The demo is a user of the scripted provider, like any other program.
    ("demo.py", "testing"),
}
PUBLIC_MODULES = [
    streamfold,
    streamfold.aio,
    streamfold.django,
    streamfold.testing,
    streamfold.otel,
    streamfold.web,
]
PROVIDERS = ("openai", "anthropic", "gemini", "bedrock", "converse", "vertex", "azure")
IO_MODULES = {"requests", "urllib3", "tenacity", "socket", "ssl", "http", "asyncio"}


@cache
def nodes_of(path):
    kinds = ast.Import | ast.ImportFrom | ast.Attribute
    return [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, kinds)]


def imports_of(path):
    """Each imported module's name as a list, made absolute."""
    package = list(path.relative_to(ROOT).parts[:-1])
    for node in nodes_of(path):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            base += node.module.split(".") if node.module else []
            for alias in node.names:
                named = ROOT.joinpath(*base, alias.name)
                is_module = (named / "__init__.py").exists() or named.with_suffix(".py").exists()
                yield [*base, alias.name] if is_module else base


def sources(layer):
    return sorted((ROOT / "streamfold" / layer).rglob("*.py"))


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_itself_and_those_below(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    names = [(path.name, name) for path in sources(layer) for name in imports_of(path)]
    assert names
    upward = {(file, name[1]) for file, name in names if name[0] == "streamfold" and name[1] not in allowed}
    assert upward <= UPWARD_IMPORTS
    if LAYERS.index(layer) < LAYERS.index("_engine"):
        assert [(file, name) for file, name in names if name[0] in IO_MODULES] == []


def test_there_is_no_import_circle():
    """An import inside a function or under `TYPE_CHECKING` counts too."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in sources("")
    }
    imports = {module: set(map(".".join, imports_of(path))) for module, path in paths.items()}
    # An error holds a response, which holds an error and shows itself. Pickles keep each in its module.
    imports["streamfold._vocabulary.errors"].remove("streamfold._vocabulary.response")
    imports["streamfold._vocabulary.response"].remove("streamfold._rendering.page")
    assert set(graphlib.TopologicalSorter(imports).static_order()) >= paths.keys()  # a circle raises


def test_no_module_sets_a_global_of_another():
    """That is how a lower layer could call a higher one with no import."""
    for path in sources(""):
        nodes = nodes_of(path)
        imports = (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom))
        imported = {alias.asname or alias.name for node in imports for alias in node.names}
        stores = (
            node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        )
        assert [ast.unparse(node) for node in stores if ast.unparse(node.value) in imported] == [], path


def test_the_public_modules_are_not_imported_from_inside():
    for path in sources(""):
        names = [name[:2] for name in imports_of(path)]
        assert ["streamfold", "aio"] not in names, path
        assert ["streamfold", "django"] not in names or path in sources("django"), path


def test_only_the_django_package_imports_django():
    for path in set(sources("")) - set(sources("django")):
        assert not {"django", "asgiref"} & {name[0] for name in imports_of(path)}, path


def test_the_engine_never_asks_which_provider_it_serves():
    for path in sources("_engine"):
        assert not any(word in path.read_text().lower() for word in PROVIDERS), path


def test_the_public_names():
    """Names may be added to the file, and never taken from it."""
    names = [f"{module.__name__}.{name}" for module in PUBLIC_MODULES for name in module.__all__]
    assert names == (DATA / "public-names.txt").read_text().split()
    for module in PUBLIC_MODULES:
        for name in module.__all__:
            assert hasattr(module, name) and not hasattr(builtins, name)
    modules = {path.stem for path in (ROOT / "streamfold").iterdir() if not path.name.startswith("_")}
    assert modules == {"aio", "django", "otel", "testing", "web", "py"}


def test_extras_are_imported_only_where_used():
    code = "import sys, streamfold; streamfold.Client('ollama:m').stream('Hi'); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "requests" in loaded
    assert not loaded & {
        "django",
        "IPython",
        "botocore",
        "google.auth",
        "azure.identity",
        "streamfold._client.connect.clouds",
        "tqdm",
        "pydantic",
        "markdown_it",
        "jiter",
        "opentelemetry",
        "asyncio",
        "typing_extensions",
    }
