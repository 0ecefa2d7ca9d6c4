"""What a module's source means to a key: its syntax tree and its imports."""

import ast
import hashlib
from typing import Any, NamedTuple


class Summary(NamedTuple):
    digest: str
    imports: list[str]  # dotted names, relative ones with their leading dots


def summarise_source(text: str, path: str) -> Summary:
    tree = ast.parse(text, path)
    imports: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            # Each name may be a submodule; those that are not resolve to their parent.
            imports.update(imported_name(node, alias) for alias in node.names)
    return Summary(hashlib.sha256(ascii(_outline(tree)).encode()).hexdigest(), sorted(imports))


def imported_name(node: ast.ImportFrom, alias: ast.alias) -> str:
    return "." * node.level + (f"{node.module}." if node.module else "") + alias.name


def absolute(name: str, package: str) -> str:
    """Resolve the leading dots of an import made from within `package`."""
    bare = name.lstrip(".")
    if bare == name:
        return name
    parts = package.split(".")
    kept = parts[: max(0, len(parts) + 1 - (len(name) - len(bare)))]
    return ".".join(filter(None, [*kept, bare]))


def _outline(node: Any) -> Any:
    """The tree as nested lists, alike on every supported Python, which `ast.dump` is not."""
    if isinstance(node, list):
        return [_outline(item) for item in node if not _is_prose(item)]
    if isinstance(node, ast.Constant):
        return [node.value]
    if isinstance(node, ast.JoinedStr):
        return ["f", *(_outline(part) for part in node.values if getattr(part, "value", 0) != "")]
    if isinstance(node, ast.AST):
        fields = ((name, _outline(value)) for name, value in ast.iter_fields(node))
        return [type(node).__name__, *(field for field in fields if field[1] not in (None, []))]
    return node


def _is_prose(node: Any) -> bool:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return isinstance(node.value.value, str)
    return False
