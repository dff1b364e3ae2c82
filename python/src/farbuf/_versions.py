"""Weights that follow a trainer."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from typing import Any, Literal, NamedTuple, cast

from . import _arrays
from ._copies import Copies, Order
from ._errors import FarbufError
from ._handles import Handle
from ._inquiries import Inquiries
from ._lane import Request
from ._region import Region
from ._views import Attachments, View
from ._waiting import despite_interrupts
from ._wire import Message, given, milliseconds

NamedTensors = Mapping[str, Any] | Iterable[tuple[str, Any]]


class Version(NamedTuple):
    number: int
    url: str
    """What followers follow. It is the same for all versions."""


class _Tensor(NamedTuple):
    names: list[str]
    array: Any

    def spec(self, attachments: Attachments, views: list[View]) -> Message:
        dtype, shape = getattr(self.array, "dtype", None), getattr(self.array, "shape", None)
        name = getattr(self.array, "dtype_name", None) or (None if dtype is None else str(dtype).rpartition(".")[2])
        return given(
            names=self.names, view=attachments.describe(views), dtype=name, shape=None if shape is None else list(shape)
        )


def _distinct(tensors: NamedTensors) -> list[_Tensor]:
    """Names whose arrays are the same memory become one tensor."""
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
        found.setdefault(key, _Tensor([], array)).names.append(name)
    return list(found.values())


class Update(Handle):
    """A version that has arrived whole and was checked. The tensors are untouched until `apply`."""

    def __init__(self, follower: Follower, facts: Message) -> None:
        self._follower, self._id = follower, facts["id"]
        self.version: int = facts["version"]
        self.bytes: int = facts["bytes"]
        self.wire_bytes: int = facts["wireBytes"]

    def apply(self) -> None:
        """Makes the tensors exactly this version, whatever they hold, after the CUDA stream's earlier work.

        An interrupt does not stop it, since that would leave a mixture.
        """
        despite_interrupts(functools.partial(self._follower._apply, self._id))

    def __repr__(self) -> str:
        return f"<farbuf.Update to version {self.version}, {self.wire_bytes} bytes on the wire for {self.bytes}>"


class Follower(Handle):
    """It holds one more copy of the tensors in host memory, until it is closed."""

    def __init__(self, node: Versions, url: str, tensors: NamedTensors, options: Message) -> None:
        self._node, self._url = node, url
        self._views: list[View] = []
        self._staged: list[tuple[Region, Any]] = []
        self._applying: Request | None = None
        attachments = Attachments(node._connection)
        with ExitStack() as regions:
            specs = []
            for tensor in _distinct(tensors):
                self._views.append(self._reach(tensor.array, regions))
                specs.append(tensor.spec(attachments, self._views[-1:]))
            self._id = node._connection.make(
                given(op="follow", url=url, tensors=specs, **options),
                lambda number, _: number,
                lambda made: node._connection.tell({"op": "unfollow", "follower": made.id}),
                attachments.data,
            )
            self._regions = regions.pop_all()

    def next(self, timeout: float | None = None) -> Update | None:
        """The newest version, once there is another than the last one returned. None if there is none in time.

        A transfer that has begun is finished. A publisher that is not there is waited for.
        """
        wait = None if timeout is None else milliseconds("timeout", timeout)
        facts = self._node._connection.call(given(op="next", follower=self._id, wait=wait))
        return None if facts is None else Update(self, facts)

    def close(self) -> None:
        with self._regions, suppress(FarbufError):  # a node that has ended holds nothing
            self._node._connection.call({"op": "unfollow", "follower": self._id})

    def __enter__(self) -> Follower:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<farbuf.Follower of {self._url}>"

    def _reach(self, array: Any, owned: ExitStack) -> View:
        """A view of the array itself, or of a region that stands in for one that the node cannot reach."""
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
            self._node._copies.run(Order(regions, array, region, {}))
            self._staged.append((region, array))
        return region

    def _apply(self, update: int) -> None:
        """It can be repeated, and then waits for the request that it has already sent."""
        node = self._node
        if self._applying is None:
            node._wait_for_stream(self._views, None)
            self._applying = node._connection.request({"op": "apply", "follower": self._id, "update": update})
        try:
            node._connection.answer(node._connection.send(self._applying))
            for region, array in self._staged:
                node._copies.run(Order(node._regions, region, array, {}))
        except FarbufError:
            self._applying = None
            raise
        self._applying = None


class Versions(Inquiries):
    _copies: Copies

    def publish(self, name: str, tensors: NamedTensors, *, timeout: float | None = None) -> Version:
        """Takes a snapshot as the next version of a name, once the CUDA stream has done its earlier work."""
        attachments = Attachments(self._connection)
        with ExitStack() as temporary:
            sides = [(tensor, self._source(tensor.array, temporary)) for tensor in _distinct(tensors)]
            self._wait_for_stream([view for _, views in sides for view in views], None)
            message = {
                "op": "publish",
                "name": name,
                "tensors": [tensor.spec(attachments, views) for tensor, views in sides],
            }
            facts = self._connection.call(attachments.complete(message), attachments.data, timeout, sides)
        return Version(facts["number"], facts["url"])

    def follow(
        self,
        url: str,
        tensors: NamedTensors,
        *,
        transport: str | None = None,
        compress: Literal["auto"] | bool | None = None,
    ) -> Follower:
        """Keeps tensors in step with a published name. Nothing is contacted until `next()`."""
        return Follower(self, url, tensors, {"transport": transport, "compress": compress})

    def _source(self, array: Any, temporary: ExitStack) -> list[View]:
        located = None if isinstance(array, View) or self._connection.is_embedded else _arrays.require(array)
        if located and located.gpu is not None and not self._regions.addresses.view_of(located, writable=False):
            array = temporary.enter_context(cast(Region, self._regions.wrap(array))) if located.span else b""
        return self._readable(array, temporary)
