"""Every public class and function says what it is for."""

import ast

from tests.commands import ROOT

PACKAGES = ("pbrl", "orchestrator", "workers")


def definitions(node):
    return [each for each in node.body if isinstance(each, ast.ClassDef | ast.FunctionDef)]


def undocumented(modules):
    """The names that lack a docstring. A method may leave it to a base class that has one."""
    top = [(path, node) for path, text in modules.items() for node in definitions(ast.parse(text))]
    classes = [node for _, node in top if isinstance(node, ast.ClassDef)]

    def documented_methods(owner):
        found = {each.name for each in definitions(owner) if ast.get_docstring(each)}
        bases = {ast.unparse(base).partition("[")[0].rpartition(".")[2] for base in owner.bases}
        for base in classes:
            if base.name in bases and base is not owner:
                found |= documented_methods(base)
        return found

    missing = []
    for path, node in top:
        if node.name.startswith("_"):
            continue
        if not ast.get_docstring(node):
            missing.append(f"{path}: {node.name}")
        if isinstance(node, ast.ClassDef):
            public = {each.name for each in definitions(node) if not each.name.startswith("_")}
            missing += [f"{path}: {node.name}.{n}" for n in public - documented_methods(node)]
    return sorted(missing)


def test_every_public_class_and_function_has_a_docstring():
    paths = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    assert len(paths) > 100
    assert undocumented({path.relative_to(ROOT): path.read_text() for path in paths}) == []


def test_only_private_names_and_an_interface_s_documented_methods_are_exempt():
    interface = 'class Base:\n "A."\n def told(self): "B."\n def untold(self): pass'
    user = "class Mine(Base):\n def told(self): pass\n def untold(self): pass\n def _own(s): pass"
    found = undocumented({"a": interface, "b": user, "c": "def bare(): pass\ndef _own(): pass"})
    assert found == ["a: Base.untold", "b: Mine", "b: Mine.untold", "c: bare"]
