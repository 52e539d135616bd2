"""YAML as people mean it: `1e-4` is a number, `007` and `no` are text, and a repeated key is an error."""

import re
from typing import Any

import yaml

from search_spaces.common.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_NODES = 100_000


class _Loader(yaml.SafeLoader):
    """YAML 1.2's core types. PyYAML's 1.1 rules read 010 as 8, 1:30 as 90 and 1e-4 as text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise yaml.YAMLError(f"it nests more than {MAX_DEPTH} levels deep, which is the limit")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(?:0|[1-9][0-9]{0,30}(?:_[0-9]{3}){0,9})",
    "float": r"[-+]?(?:(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), None)


def _check_nodes(root: yaml.Node) -> None:
    """Walk the tree with aliases expanded, which is the size that later steps pay for."""
    pending, seen = [(root, 1)], 0
    while pending:
        node, depth = pending.pop()
        seen += 1
        if seen > MAX_NODES or depth > MAX_DEPTH:
            raise yaml.YAMLError(f"it expands past the limit of {MAX_NODES:,} values or {MAX_DEPTH} levels")
        if isinstance(node, yaml.MappingNode):
            keys = set()
            for key, value in node.value:
                if isinstance(key, yaml.ScalarNode) and key.value in keys:
                    raise yaml.MarkedYAMLError(None, None, f"'{key.value}' is given twice", key.start_mark)
                keys.add(key.value if isinstance(key, yaml.ScalarNode) else id(key))
                pending += [(key, depth + 1), (value, depth + 1)]
        elif isinstance(node, yaml.SequenceNode):
            _refuse_decimal_comma(node)
            pending += [(item, depth + 1) for item in node.value]
        elif (
            isinstance(node, yaml.ScalarNode)
            and node.style is None
            and node.value[:1] in ("\u201c", "\u2018", "\u201e")
        ):
            raise yaml.MarkedYAMLError(None, None, "curly quotes do not quote; use plain ones", node.start_mark)


def _refuse_decimal_comma(node: yaml.SequenceNode) -> None:
    """[0,1, 0,3] would be read as four numbers."""
    if len(node.value) < 2 or not all(isinstance(item, yaml.ScalarNode) for item in node.value):
        return
    for left, right in zip(node.value, node.value[1:], strict=False):
        touching = right.start_mark.index == left.end_mark.index + 1
        if touching and left.value == "0" and re.fullmatch("0[0-9]+", right.value):
            raise yaml.MarkedYAMLError(None, None, f"write 0.{right.value} with a decimal point", left.start_mark)


def read(text: str, source: object) -> Any:
    """The value of one YAML document."""
    if len(text) > MAX_BYTES:
        raise InputError(f"{source}: a spec may have at most {MAX_BYTES:,} bytes.")
    try:
        loader = _Loader(re.sub(r"[ \t]+$", "", text.replace("\xa0", " "), flags=re.MULTILINE))
        root = loader.get_single_node()
        if root is None:
            return None
        _check_nodes(root)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = "a tab is used; indent with spaces" if "'\\t'" in str(error.problem) else error.problem
        raise InputError(f"{source}{line}: not valid YAML: {problem}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{source}: not a usable YAML file: {error}.") from None
