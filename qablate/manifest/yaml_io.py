"""Reading and writing YAML, with size limits and the line number of each key."""

import io
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import RepresenterError, SafeRepresenter

from qablate.errors import InputError
from qablate.manifest.diagnostics import KeyPath, SourceMap
from qablate.manifest.layers import is_argument_value

MAX_BYTES = 256 * 1024
MAX_VALUES = 200_000  # counted after alias expansion, which can grow exponentially
# A generated manifest has its aliases expanded and its defaults filled in, so it is larger.
MAX_GENERATED_BYTES = 8 * 1024 * 1024
MAX_GENERATED_VALUES = 1_000_000
_GENERATED_NAME = re.compile(r"(study|tuned(-\d+)?)\.yaml")

_TAG_PREFIX = "tag:yaml.org,2002:"
_STRING_TAG = _TAG_PREFIX + "str"
_NULL_TAG = _TAG_PREFIX + "null"
_MERGE_TAG = _TAG_PREFIX + "merge"
_ALLOWED_TAGS = {
    _TAG_PREFIX + name for name in ("str", "int", "float", "bool", "null", "map", "seq")
}


def read_yaml(path: Path) -> tuple[Any, SourceMap]:
    """Return the data of the YAML file `path` and the location of each of its keys."""
    max_bytes, _ = _get_limits(path)
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    return parse_file_content(content, path)


def parse_file_content(content: bytes, path: Path) -> tuple[Any, SourceMap]:
    """Parse `content` as the file `path`, within the limits for that file name."""
    max_bytes, max_values = _get_limits(path)
    if len(content) > max_bytes:
        raise InputError(f"{path}: a manifest must be at most {max_bytes // 1024:,} kB")
    source = SourceMap(path)
    # YAML allows a trailing tab, but ruamel.yaml rejects it.
    content = b"\n".join(line.rstrip(b" \t\r") for line in content.split(b"\n"))
    return parse_yaml(content, str(path), source.line_numbers, max_values=max_values), source


def _get_limits(path: Path) -> tuple[int, int]:
    """Return the maximum byte count and value count of the manifest at `path`."""
    if _GENERATED_NAME.fullmatch(path.name):
        return MAX_GENERATED_BYTES, MAX_GENERATED_VALUES
    return MAX_BYTES, MAX_VALUES


def parse_yaml(
    content: str | bytes,
    origin: str,
    line_numbers: dict[KeyPath, int] | None = None,
    root_key: KeyPath = (),
    max_values: int = MAX_VALUES,
) -> Any:
    """Parse YAML into plain data. Keys and names are strings, even if they read `1` or `null`.

    Args:
        content: The YAML text.
        origin: The file or flag that error messages name.
        line_numbers: If given, receives the line number of each key.
        root_key: The manifest key that `content` is the value of.
        max_values: The maximum number of values after alias expansion.
    """
    yaml = YAML(typ="safe", pure=True)
    line_numbers = {} if line_numbers is None else line_numbers
    try:
        root = yaml.compose(content)
        if root is None:
            return None
        _prepare_node(root, root_key, line_numbers, _count_values(max_values))
        return yaml.constructor.construct_document(root)
    except RecursionError:
        raise InputError(f"{origin}: is nested too deeply, or has a recursive alias") from None
    except (YAMLError, ValueError) as error:
        message = origin + _describe_parse_error(error)
        if isinstance(content, bytes) and "\N{NO-BREAK SPACE}".encode() in content:
            message += " The file also contains no-break spaces (U+00A0); replace them with spaces."
        raise InputError(message) from None


class _SizeLimitedBuffer(io.StringIO):
    def write(self, text: str, /) -> int:
        if self.tell() > MAX_GENERATED_BYTES:
            raise InputError(f"it would exceed {MAX_GENERATED_BYTES // 1024:,} kB")
        return super().write(text)


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> Any:
        # These strings survive a round trip through ruamel.yaml only if double-quoted.
        if value.startswith((":", "?")) or not value.isprintable():
            style = '"'
        return super().represent_scalar(tag, value, style, anchor)


def dump_yaml(document: Any) -> str:
    """Serialize plain data. Raises InputError for other types, or past MAX_GENERATED_BYTES."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.width = sys.maxsize  # ruamel.yaml can insert a space where it folds a quoted string
    yaml.representer.sort_base_mapping_type_on_output = False
    buffer = _SizeLimitedBuffer()
    try:
        yaml.dump(document, buffer)
    except RepresenterError as error:
        raise InputError(f"{error}; use strings, numbers, booleans, lists and dicts") from None
    return buffer.getvalue()


def _count_values(max_values: int) -> Iterator[int]:
    yield from range(max_values)
    raise ValueError(f"its aliases expand to more than {max_values:,} values")


def _prepare_node(
    node: Node, key: KeyPath, line_numbers: dict[KeyPath, int], value_counter: Iterator[int]
) -> None:
    """Recursively validate `node`, tag its keys and names as strings, and fill `line_numbers`."""
    next(value_counter)
    _join_surrogates(node)
    if isinstance(node, ScalarNode) and _is_string_value(node, key):
        node.tag = _STRING_TAG
    if node.tag not in _ALLOWED_TAGS:
        raise ValueError(f"line {_get_line_number(node)}: the tag {node.tag} is not allowed")
    if isinstance(node, SequenceNode):
        for index, item in enumerate(node.value):
            line_numbers[(*key, str(index))] = _get_line_number(item)
            _prepare_node(item, (*key, str(index)), line_numbers, value_counter)
    if isinstance(node, MappingNode):
        seen_names = set()
        for key_node, value_node in node.value:
            line_number = _get_line_number(key_node)
            if not isinstance(key_node, ScalarNode):
                raise ValueError(
                    f"line {line_number}: a key must be a string, got a {key_node.id}; quote it"
                )
            _join_surrogates(key_node)
            name = key_node.value
            if name in seen_names:
                raise ValueError(f"line {line_number}: the key {name} is repeated; keep only one")
            seen_names.add(name)
            keeps_type = is_argument_value(key) and key_node.tag in _ALLOWED_TAGS
            if key_node.tag != _MERGE_TAG and not keeps_type:
                key_node.tag = _STRING_TAG
            line_numbers[(*key, name)] = line_number
            _prepare_node(value_node, (*key, name), line_numbers, value_counter)


def _get_line_number(node: Node) -> int:
    return node.start_mark.line + 1


def _join_surrogates(node: Node) -> None:
    """JSON escapes a character above U+FFFF as two surrogates, which UTF-8 cannot encode."""
    if isinstance(node, ScalarNode) and not node.value.isascii():
        try:
            node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            raise ValueError(
                f"line {_get_line_number(node)}: {node.value[:60]!a} is not valid Unicode"
            ) from None


def _is_string_value(node: Node, key: KeyPath) -> bool:
    """Return whether the scalar at `key` is a string, whichever type YAML resolves it to."""
    if node.tag in (_TAG_PREFIX + "timestamp", _TAG_PREFIX + "value"):
        return True
    key = key[2:] if key[:1] == ("profiles",) else key
    key = ("claims", *key) if key and key[0].isdecimal() else key  # a top-level list of claims
    match key:
        case ("name" | "question",) | ("claims", _, "id" | "text" | "env" | "source"):
            return node.tag != _NULL_TAG
        case ("envs" | "arms" | "ablate", index):
            return index.isdecimal() and node.tag != _NULL_TAG
    return False


def _describe_parse_error(error: Exception) -> str:
    position = getattr(error, "problem_mark", None)
    if position is None:
        hint = "; save it as UTF-8" if isinstance(error, YAMLError) else ""
        return f": {str(error).splitlines()[0]}{hint}"
    return (
        f", line {position.line + 1}: not valid YAML: {getattr(error, 'problem', '')}. Indent with "
        "spaces, and quote strings that contain a colon or start with a symbol."
    )
