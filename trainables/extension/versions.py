"""The version of one method in a plug-in file: a digest of the statements that it needs.

Comments, docstrings, layout and the file's other methods do not count. In doubt, a statement does.
"""

import ast
import hashlib

_LOOKS_UP_NAMES = {"globals", "eval", "exec", "__name__"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def method_version(source: str, name: str) -> str:
    statements = _statements(ast.parse(source))
    needed = [own for own in statements if _registers(own) and name in _texts_in(own)]
    if not needed or any(_names_in(own) & _LOOKS_UP_NAMES for own in statements):  # as where a loop makes up names
        needed = list(statements)
    local = {defined for own in statements if not _is_import(own) for defined in _defined_by(own)}
    needed += [own for own in statements if own not in needed and _may_change_others(own, local)]
    for statement in needed:  # which grows
        used = _names_in(statement)
        needed += [own for own in statements if own not in needed and _defined_by(own) & used]
    code = "\n".join(ast.unparse(own) for own in statements if own in needed and not _is_import(own))
    imports = sorted(ast.unparse(own) for own in needed if _is_import(own))
    return hashlib.sha256(repr((imports, code)).encode()).hexdigest()[:16]


def _statements(module: ast.Module) -> list[ast.stmt]:
    """Those that run when it is loaded, without docstrings, and with an import for each imported name."""
    for node in ast.walk(module):
        if isinstance(node, (ast.Module, *_DEFINITIONS)) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    statements: list[ast.stmt] = []
    for own in module.body:
        if isinstance(own, ast.Import):
            statements += [ast.Import([alias]) for alias in own.names]
        elif isinstance(own, ast.ImportFrom):
            statements += [ast.ImportFrom(own.module, [alias], own.level) for alias in own.names]
        elif isinstance(own, ast.If) and ast.unparse(own.test) == "__name__ == '__main__'":
            statements += own.orelse
        else:
            statements.append(own)
    return statements


def _is_import(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom)


def _names_in(node: ast.AST) -> set[str]:
    return {own.id for own in ast.walk(node) if isinstance(own, ast.Name)}


def _texts_in(node: ast.AST) -> set[object]:
    return {own.value for own in ast.walk(node) if isinstance(own, ast.Constant)}


def _registers(statement: ast.stmt) -> bool:
    calls = (own for own in ast.walk(statement) if isinstance(own, ast.Call))
    return any(ast.unparse(call.func).rpartition(".")[2] == "register" for call in calls)


def _defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    return {own.id for own in ast.walk(statement) if isinstance(own, ast.Name) and isinstance(own.ctx, ast.Store)}


def _may_change_others(statement: ast.stmt, local: set[str]) -> bool:
    """Whether it can do more than define its own names. `local` are those that the file's own code defines."""
    if _is_import(statement):
        return "*" in _defined_by(statement)
    if isinstance(statement, _DEFINITIONS):
        return any(_names_in(decorator) & local for decorator in statement.decorator_list)
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        parts = (part for target in targets for part in ast.walk(target))
        return any(isinstance(part, ast.Attribute | ast.Subscript) for part in parts)
    return not (isinstance(statement, ast.Expr) and _registers(statement))
