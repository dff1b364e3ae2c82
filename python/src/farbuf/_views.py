from __future__ import annotations

import array
import operator
import struct
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, SupportsIndex, TypeAlias

from ._arrays import MOST_PIECES, Located, Rows, is_array
from ._connection import Connection
from ._errors import FarbufError
from ._handles import Handle
from ._wire import Message

ViewLike: TypeAlias = "View | Sequence[ViewLike]"

_NOT_INDICES = "page indices must be a list, or a one-dimensional array of native 32-bit or 64-bit integers"
_INDEX_TYPES = {
    (order + letter, size): f"{'i' if letter.islower() else 'u'}{size * 8}"
    for order in ("", "@", "=", "<")
    for letter in "iIlLqQ"
    for size in (4, 8)
}

# The binary encoding of views that `_direct.py` passes to the engine. docs/local-protocol.md describes it.
_NUMBER, _RANGE, _PAGES = struct.Struct("<cQ"), struct.Struct("<cQQ"), struct.Struct("<cQQQQQQ")
_WIDTH_AND_LARGEST = {"u32": (4, 2**32 - 1), "i32": (4, 2**31 - 1), "u64": (8, 2**32 - 1), "i64": (8, 2**32 - 1)}
_NEEDS_THE_NODE = b"?"


class Attachments:
    """Collects a request's binary data, and the views that the request asks the node to cache."""

    __slots__ = ("_last", "_span", "arrays", "connection", "data", "defined")

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.data = bytearray()
        self.arrays: list[Message] = []
        self.defined: list[View] = []
        self._last, self._span = b"", (0, 0)

    def add(self, data: bytes) -> tuple[int, int]:
        if data != self._last:  # the layers of a KV cache usually repeat one index table, so send it once
            self._last, self._span = data, (len(self.data), len(data))
            self.data += data
        return self._span

    def describe(self, views: Sequence[View]) -> Any:
        for view in views:
            if view._connection is not self.connection:
                raise FarbufError("INVALID", "the view belongs to another node", "Share it there and look it up here")
        return views[0]._spec(self) if len(views) == 1 else [view._spec(self) for view in views]

    def complete(self, message: Message) -> Message:
        """Adds to `message` the arrays that the views refer to. Call this after the last `describe`."""
        if self.arrays:
            message["arrays"] = self.arrays
        return message

    def confirm(self) -> None:
        """Call this when the request has succeeded: later requests then refer to the cached views by id."""
        for view in self.defined:
            view._known = True


class View(Handle):
    """An ordered list of byte ranges, here or on a peer. A view is immutable, and can serve any number of copies."""

    # When a view is used a second time, the node caches it under `_id`. Until then, requests describe it in full.
    _id = 0
    _known = False
    _used = False
    _binary = b""

    def __init__(self, connection: Connection, size: int, memory: str, local: bool) -> None:
        self._connection = connection
        self._local = local
        self.size = size
        self.memory = memory
        """The kind of memory that holds the bytes."""

    def slice(self, offset: SupportsIndex, length: SupportsIndex | None = None) -> View:
        return Slice(self, *checked_range(offset, length, self.size))

    def pages(
        self, size: SupportsIndex, indices: Any, *, stride: SupportsIndex | None = None, offset: SupportsIndex = 0
    ) -> View:
        """Selects pages: page i is `size` bytes at `offset + indices[i] * stride`. `indices` is copied."""
        size = count("size", size)
        stride = size if stride is None else count("stride", stride)
        return _Pages(self, (size, stride, count("offset", offset)), *_index_table(indices))

    def __repr__(self) -> str:
        return f"<farbuf view of {self.size} bytes of {'local' if self._local else 'remote'} {self.memory} memory>"

    def _keep_as(self, number: int) -> None:
        """Records the id under which the node caches this view. The cache entry lasts as long as this object."""
        finalizer = self._connection.forget_when_dropped(number)
        if not self._id:  # another thread may have assigned an id already
            self._id, self._finalizer = number, finalizer

    def _spec(self, attachments: Attachments, nested: bool = False) -> int | Message:
        if self._known:
            return self._id
        arrays = len(attachments.arrays)
        spec = self._recipe(attachments)
        if self._used and len(attachments.arrays) == arrays:  # never cache a view that includes an array
            if not self._id:
                self._keep_as(self._connection.next_id())
            spec["id"] = self._id
            attachments.defined.append(self)
        self._used = self._used or not nested
        return spec

    def _recipe(self, attachments: Attachments) -> Message:
        raise NotImplementedError

    def _program(self) -> bytes:
        if not self._binary:
            self._binary = self._compile()
        return self._binary

    def _compile(self) -> bytes:
        return _NEEDS_THE_NODE

    def _layer_count(self) -> int:
        return 1

    def _layers_program(self) -> bytes:
        return (1).to_bytes(8, "little") + self._program()


class Root(View):
    """A region or a share, which the node knows by its id."""

    _known = True

    def _compile(self) -> bytes:
        return _NUMBER.pack(b"K", self._id)


class ArrayView(View):
    """A view of an array in this process. Only an embedded node accepts it, and each request describes it anew."""

    def __init__(self, connection: Connection, located: Located, memory: str, unmappable: bool) -> None:
        super().__init__(connection, located.span, memory, local=True)
        self._located = located
        self._unmappable = unmappable

    def _spec(self, attachments: Attachments, nested: bool = False) -> Message:
        address, size, _, _, read_only, _ = self._located
        attachments.arrays.append(
            {
                "memory": self.memory,
                "address": address,
                "size": size,
                "readOnly": read_only,
                "unmappable": self._unmappable,
            }
        )
        return {"array": len(attachments.arrays) - 1}

    def _compile(self) -> bytes:
        return _RANGE.pack(b"A", self._located.address, self.size) if self.memory == "host" else _NEEDS_THE_NODE


class Slice(View):
    def __init__(self, base: View, offset: int, length: int) -> None:
        super().__init__(base._connection, length, base.memory, base._local)
        self._base = base
        self._offset = offset

    def _recipe(self, attachments: Attachments) -> Message:
        return {"of": self._base._spec(attachments), "slice": (self._offset, self.size)}

    def _compile(self) -> bytes:
        return _RANGE.pack(b"S", self._offset, self.size) + self._base._program()


class _Pages(View):
    def __init__(self, base: View, shape: tuple[int, int, int], kind: str, table: bytes, pages: int) -> None:
        super().__init__(base._connection, shape[0] * pages * base._layer_count(), base.memory, base._local)
        self._base = base
        self._shape = shape
        self._kind = kind
        self._table = table
        self._pages = pages

    def _recipe(self, attachments: Attachments) -> Message:
        pages = {"pages": self._shape, "type": self._kind, "indices": attachments.add(self._table)}
        if isinstance(self._base, Layers) and not self._connection.knows_layers:
            return {"concat": [{"of": layer._spec(attachments), **pages} for layer in self._base._parts]}
        return {"of": self._base._spec(attachments), **pages}

    def _compile(self) -> bytes:
        if max(self._shape) >= 1 << 53:
            return _NEEDS_THE_NODE
        head = _PAGES.pack(b"P", *self._shape, self._pages, *_WIDTH_AND_LARGEST[self._kind])
        return head + self._table + self._base._layers_program()


class _Joined(View):
    def __init__(self, parts: list[View]) -> None:
        super().__init__(parts[0]._connection, sum(part.size for part in parts), parts[0].memory, parts[0]._local)
        self._parts = parts

    def _recipe(self, attachments: Attachments) -> Message:
        return {"concat": [part._spec(attachments, nested=True) for part in self._parts]}

    def _compile(self) -> bytes:
        return join_program(self._parts)


class Layers(_Joined):
    """A group of views, such as a KV cache's layers. The group is itself a view: all of them, end to end.

    `pages` selects the same pages from every layer: first from layer 0, then from layer 1, and so on.
    """

    def __init__(self, parts: list[View]) -> None:
        super().__init__(parts)
        self.count = len(parts)

    def _recipe(self, attachments: Attachments) -> Message:
        parts = [part._spec(attachments, nested=True) for part in self._parts]
        return {"layers" if self._connection.knows_layers else "concat": parts}

    def _layer_count(self) -> int:
        return self.count

    def _layers_program(self) -> bytes:
        return self._program()[1:]


def join_program(parts: Sequence[View]) -> bytes:
    return _NUMBER.pack(b"J", len(parts)) + b"".join([part._program() for part in parts])


def rows_of(span: View, rows: Rows | None) -> View:
    return span if rows is None else span.pages(rows.size, rows.indices, stride=rows.stride)


def layers(views: Iterable[ViewLike]) -> Layers:
    """Makes reusable `Layers` from views in one kind of memory, or in one share. A nested list forms one layer."""
    if (items := items_of(views)) is None:
        raise FarbufError("INVALID", "expected a list of views, one for each layer")
    parts = [concat(layer) for layer in items]
    concat(parts)
    return Layers(parts)


def concat(views: ViewLike) -> View:
    """Joins views of one kind of memory, or of one share. Reusing the result is faster than passing a list."""
    parts = flatten(views)
    if not all(isinstance(part, View) for part in parts):
        raise FarbufError("INVALID", "expected a region, a view or a list of them", "Use alloc(), wrap() or lookup()")
    if len({(part._connection, part._local, part.memory) for part in parts}) != 1:
        raise FarbufError("INVALID", "expected one or more views, all in one kind of memory or all in one share")
    first: View = parts[0]
    return first if len(parts) == 1 else _Joined(parts)


def items_of(nested: Any) -> list[Any] | None:
    """The items of a list, a `state_dict` or any other iterable. None for a single view or array."""
    if isinstance(nested, (list, tuple)):
        return list(nested)
    if isinstance(nested, (View, str, Set)) or not isinstance(nested, Iterable) or is_array(nested):
        return None
    return list(nested.values() if isinstance(nested, Mapping) else nested)


def flatten(nested: Any) -> list[Any]:
    if isinstance(nested, View) or (items := items_of(nested)) is None:
        return [nested]
    return [leaf for item in items for leaf in flatten(item)]


def count(name: str, value: SupportsIndex) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise FarbufError("INVALID", f"{name} must be a whole number, not {value!r}") from None
    if number < 0:
        raise FarbufError("OUT_OF_RANGE", f"{name} cannot be {number}")
    return number


def checked_range(offset: SupportsIndex, length: SupportsIndex | None, size: int) -> tuple[int, int]:
    offset = count("offset", offset)
    length = max(size - offset, 0) if length is None else count("length", length)
    if offset + length > size:
        raise FarbufError("OUT_OF_RANGE", f"{length} bytes at offset {offset} do not fit in {size}")
    return offset, length


def _index_table(indices: Any) -> tuple[str, bytes, int]:
    """The type of the indices, their bytes, and how many there are."""
    try:
        if isinstance(indices, (list, tuple, range)):
            _check_pieces(len(indices))
            indices = array.array("q", indices)
        elif hasattr(indices, "data_ptr"):  # PyTorch has no buffer protocol
            indices = indices.cpu().numpy()
        table = memoryview(indices)
    except OverflowError:
        raise FarbufError("OUT_OF_RANGE", f"the largest page index is {2**32 - 1}") from None
    except (TypeError, ValueError):
        raise FarbufError("INVALID", _NOT_INDICES) from None
    kind = _INDEX_TYPES.get((table.format, table.itemsize))
    if table.ndim != 1 or not kind:
        raise FarbufError("INVALID", _NOT_INDICES)
    pieces = len(table)
    _check_pieces(pieces)
    return kind, table.tobytes(), pieces


def _check_pieces(pieces: int) -> None:
    if pieces > MOST_PIECES:
        raise FarbufError("LIMIT", f"a view holds at most {MOST_PIECES} pieces")
