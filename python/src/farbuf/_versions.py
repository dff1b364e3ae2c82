"""Publishes versions of a model's weights, and keeps other processes' tensors up to date with them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any, Literal, NamedTuple, cast

from . import _arrays
from ._arrays import Located
from ._copies import Copies, Order
from ._errors import FarbufError
from ._facts import Facts, facts_from
from ._handles import Handle
from ._inquiries import Inquiries
from ._lane import Request
from ._region import Region
from ._views import Attachments, View, concat, count
from ._waiting import despite_interrupts
from ._wire import Message, given, milliseconds
from ._zones import Zones

NamedTensors = Mapping[str, Any] | Iterable[tuple[str, Any]]
Offsets = Mapping[str, Sequence[int]]


class Version(NamedTuple):
    number: int
    url: str
    """The URL to pass to `follow`. It is the same for all versions."""


class _Tensor(NamedTuple):
    names: list[str]
    array: Any
    at: Located | None
    """The array's location in memory, or None if `array` is a farbuf view."""

    def kind(self) -> tuple[Any, ...]:
        """The properties that must stay the same between versions: names, dtype, shape and extent in bytes."""
        names, array, at = self
        dtype = getattr(array, "dtype_name", None) or getattr(array, "dtype", None)
        return names, dtype, getattr(array, "shape", None), at and at.span

    def spec(self, view: Any) -> Message:
        names, dtype, shape, _ = self.kind()
        spec = {"names": names, "view": view}
        if dtype is not None:
            spec["dtype"] = str(dtype).rpartition(".")[2]
        if shape is not None:
            spec["shape"] = tuple(shape)
        return spec

    def offsets_in(self, offsets: Offsets) -> Message:
        found = {tuple(count("an offset", each) for each in offsets[name]) for name in self.names if name in offsets}
        if len(found) > 1:
            raise FarbufError("INVALID", f"{' and '.join(self.names)} are tied, but have different offsets")
        return {"offsets": found.pop()} if found else {}


def _distinct(tensors: NamedTensors) -> list[_Tensor]:
    """Groups the names that refer to the same bytes, so that tied weights become one tensor with several names."""
    try:
        named = dict(tensors)
    except (TypeError, ValueError):
        raise FarbufError("INVALID", "expected tensors by name, such as a state_dict") from None
    found: dict[object, _Tensor] = {}
    for name, array in named.items():
        if not isinstance(name, str):
            raise FarbufError("INVALID", f"a tensor's name must be text, not {name!r}")
        at = None if isinstance(array, View) else _arrays.require(array)
        key = id(array) if at is None or at.rows or not at.span else (at.address, at.span)
        found.setdefault(key, _Tensor([], array, at)).names.append(name)
    return list(found.values())


class _Published:
    """Remembers the first version's tensor names, dtypes and shapes. Later versions that match can use one view."""

    def __init__(self, kinds: list[Any]) -> None:
        self.kinds = kinds
        self._last: tuple[list[Any], View | None] = ([], None)

    def whole(self, tensors: list[_Tensor], zones: Zones) -> View | None:
        """Joins the tensors into one view. None unless all are contiguous arrays in the same kind of memory."""
        places = [at and (at.address, at.rows, at.gpu) for _, _, at in tensors]
        last, whole = self._last
        if places != last:
            views = [zones.view_of(at) for _, _, at in tensors if at is None or at.span]
            is_joinable = None not in views and len({view.memory for view in views if view}) == 1
            if whole := concat(cast(list[View], views)) if is_joinable else None:
                whole._used = True  # makes the node cache the view on its first use, not its second
            self._last = places, whole
        return whole


class Update(Handle):
    """A version that has been fully received and verified. The follower's tensors do not change until `apply`."""

    def __init__(self, follower: Follower, facts: Message) -> None:
        self._follower, self._id = follower, facts["id"]
        self.version: int = facts["version"]
        self.bytes: int = facts["bytes"]
        self.wire_bytes: int = facts["wireBytes"]
        self.tensors: dict[str, Facts] = {name: facts_from(each) for name, each in facts.get("tensors", {}).items()}
        """The `size`, `dtype` and `shape` of each tensor that is followed in full, not as a slice."""

    def apply(self) -> None:
        """Overwrites the follower's tensors with this version, after the CUDA stream's earlier work.

        An interrupt is deferred until all tensors are written, because stopping would leave a mixture of versions.
        """
        despite_interrupts(functools.partial(self._follower._apply, self._id))

    def read(self, name: str, array: Any) -> None:
        """Copies the named tensor of this version into an array of the same size."""
        self._follower._read(self._id, name, array)

    def __repr__(self) -> str:
        return f"<farbuf.Update to version {self.version}, {self.wire_bytes} bytes on the wire for {self.bytes}>"


class Follower(Handle, AbstractContextManager["Follower"]):
    """Receives the versions published at a URL. It keeps an extra copy of the tensors until it is closed."""

    def __init__(
        self, node: Versions, url: str, tensors: NamedTensors | None, offsets: Offsets, options: Message
    ) -> None:
        self._node, self._url = node, url
        self._views: list[View] = []
        self._staged: list[tuple[Region, Any]] = []
        self._applying: Request | None = None
        attachments = Attachments(node._connection)
        distinct = [] if tensors is None else _distinct(tensors)
        if unknown := offsets.keys() - {name for tensor in distinct for name in tensor.names}:
            raise FarbufError("INVALID", f"{min(unknown)!r} has offsets, but is not one of the tensors")
        with ExitStack() as regions:
            specs = []
            for tensor in distinct:
                self._views.append(view := self._reach(tensor.array, regions, self._staged))
                specs.append(tensor.spec(attachments.describe([view])) | tensor.offsets_in(offsets))
            for region, array in self._staged:
                node._copies.run(Order(node._regions, array, region, {}))
            self._id = node._connection.make(
                given(op="follow", url=url, tensors=None if tensors is None else specs, **options),
                lambda number, _: number,
                lambda made: node._connection.tell({"op": "unfollow", "follower": made.id}),
                attachments.data,
            )
            self._regions = regions.pop_all()

    def next(self, timeout: float | None = None) -> Update | None:
        """Waits for a version other than the last one returned, and returns the newest. None on timeout.

        The timeout does not stop a transfer in progress. If the publisher is unreachable, this waits for it.
        """
        wait = None if timeout is None else milliseconds("timeout", timeout)
        facts = self._node._connection.call(given(op="next", follower=self._id, wait=wait))
        return None if facts is None else Update(self, facts)

    def close(self) -> None:
        with self._regions, suppress(FarbufError):  # if the node has closed, there is nothing left to release
            self._node._connection.call({"op": "unfollow", "follower": self._id})

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<farbuf.Follower of {self._url}>"

    def _reach(self, array: Any, owned: ExitStack, staged: list[tuple[Region, Any]]) -> View:
        """Returns a view of the array or, if the node cannot access it, a staging region that is added to `staged`."""
        if isinstance(array, View):
            return array
        regions, located = self._node._regions, _arrays.require(array)
        if located.read_only:
            raise FarbufError("DENIED", "a follower's array is read-only")
        if view := regions.addresses.view_of(located, writable=True):
            return view
        if located.span and (located.gpu is not None or regions.connection.is_embedded):
            return owned.enter_context(cast(Region, regions.wrap(array)))
        size = sum(run.nbytes for run in _arrays.host_runs(located)) if located.span else 0
        region = owned.enter_context(regions.obtain({"op": "alloc", "size": size, "memory": "host"}))
        if size:
            staged.append((region, array))
        return region

    def _unstage(self, staged: list[tuple[Region, Any]]) -> None:
        for region, array in staged:
            self._node._copies.run(Order(self._node._regions, region, array, {}))

    def _read(self, update: int, name: str, array: Any) -> None:
        node, attachments = self._node, Attachments(self._node._connection)
        staged: list[tuple[Region, Any]] = []
        with ExitStack() as temporary:
            view = self._reach(array, temporary, staged)
            node._wait_for_stream([view], None)
            ids = {"op": "readUpdate", "follower": self._id, "update": update}
            node._connection.call({**ids, "name": name, "to": attachments.describe([view])}, attachments.data)
            self._unstage(staged)

    def _apply(self, update: int) -> None:
        """Asks the node to apply an update. If retried after an interrupt, it does not send a second request."""
        node = self._node
        if self._applying is None:
            node._wait_for_stream(self._views, None)
            self._applying = node._connection.request({"op": "apply", "follower": self._id, "update": update})
        try:
            node._connection.answer(node._connection.send(self._applying))
            self._unstage(self._staged)
        except FarbufError:
            self._applying = None
            raise
        self._applying = None


class Versions(Inquiries):
    _copies: Copies
    _zones: Zones
    _published: dict[str, _Published]

    def publish(
        self, name: str, tensors: NamedTensors, *, memory: str | None = None, timeout: float | None = None
    ) -> Version:
        """Publishes a snapshot of the tensors as the next version of `name`, after the CUDA stream's earlier work.

        `memory` is where the snapshots are kept: by default in the tensors' kind of memory, if it has room.
        """
        attachments, distinct = Attachments(self._connection), _distinct(tensors)
        kinds = [tensor.kind() for tensor in distinct]
        known = self._published.get(name) if isinstance(name, str) else None
        message = given(op="publish", name=name, memory=memory)
        with ExitStack() as temporary:
            if known and known.kinds == kinds and (whole := known.whole(distinct, self._zones)):
                views, message["view"] = [whole], attachments.describe([whole])
            else:
                sources = [self._source(tensor, temporary) for tensor in distinct]
                views = [view for source in sources for view in source]
                message["tensors"] = [
                    tensor.spec(attachments.describe(source)) for tensor, source in zip(distinct, sources, strict=True)
                ]
            self._wait_for_stream(views, None)
            facts = self._connection.call(attachments.complete(message), attachments.data, timeout, (distinct, views))
            attachments.confirm()
        if facts["number"] == 1:
            self._published[name] = _Published(kinds)
        return Version(facts["number"], facts["url"])

    def follow(
        self,
        url: str,
        tensors: NamedTensors | None = None,
        *,
        offsets: Offsets | None = None,
        partial: bool | None = None,
        memory: str | None = None,
        transport: str | None = None,
        compress: Literal["auto"] | bool | None = None,
    ) -> Follower:
        """Returns a follower that updates `tensors` from a published name. It does not connect until `next()`.

        A tensor named in `offsets` receives the slice of the published tensor that starts at those indices. `partial`
        allows leaving published tensors out. Without `tensors`, everything is fetched, for use with `update.read()`.
        """
        options = {"partial": partial, "memory": memory, "transport": transport, "compress": compress}
        return Follower(self, url, tensors, offsets or {}, options)

    def _source(self, tensor: _Tensor, temporary: ExitStack) -> list[View]:
        if view := self._zones.view_of(tensor.at):
            return [view]
        array, at = tensor.array, None if self._connection.is_embedded else tensor.at
        if at and at.gpu is not None and not self._regions.addresses.view_of(at, writable=False):
            array = temporary.enter_context(cast(Region, self._regions.wrap(array))) if at.span else b""
        return self._readable(array, temporary)
