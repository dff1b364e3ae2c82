"""Read and write GPU memory on any machine, through a farbuf node on this one."""

from ._errors import FarbufError
from ._events import Notification, PeerLost, ShareEnded
from ._exporters import Export, Exporter, register_exporter
from ._facts import Facts
from ._inquiries import Listing
from ._node import Node, Share, open
from ._receipts import Path, Receipt, Rejection
from ._region import Region
from ._remote import Draft, Lookup, Remote
from ._tensors import Tensor
from ._transfer import Transfer
from ._versions import Follower, Update, Version
from ._views import Layers, View, concat, layers

__all__ = [
    "Draft",
    "Export",
    "Exporter",
    "Facts",
    "FarbufError",
    "Follower",
    "Layers",
    "Listing",
    "Lookup",
    "Node",
    "Notification",
    "Path",
    "PeerLost",
    "Receipt",
    "Region",
    "Rejection",
    "Remote",
    "Share",
    "ShareEnded",
    "Tensor",
    "Transfer",
    "Update",
    "Version",
    "View",
    "concat",
    "layers",
    "open",
    "register_exporter",
]
