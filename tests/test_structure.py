import ast

from support import ROOT

# Each may import only those before it.
ORDER = "bridge presets reaper_scripts whole crew models audio chance kernels pco_mamba polyphonia workers sessions"
ORDER = [*ORDER.split(), "cluster", "service", "research", "cli"]


def layer(module):
    return next((ORDER.index(part) for part in module.split(".") if part in ORDER), -1)


def test_imports_go_one_way():
    backwards = []
    for path in [
        path for top in ("bridge", "presets", "reaper_scripts", "daemon") for path in (ROOT / top).rglob("*.py")
    ]:
        own = layer(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("nexttake") and own >= 0:
                backwards += [(path, node.module) for name in node.names if layer(f"{node.module}.{name.name}") > own]
    assert not backwards
