"""Drives the test server with tinygrad's own client, and prints what it saw."""

import json
import sys

from tinygrad.runtime.support.system import APLRemotePCIDevice

APLRemotePCIDevice.ensure_app = lambda *_: None  # the real method downloads and installs the TinyGPU app
APLRemotePCIDevice.APP_PATH = sys.argv[1]

card = APLRemotePCIDevice("NV", "usb4")
vram = card.map_bar(1)
vram[0x1000:0x1008] = b"tinygrad"
pages, addresses = card.alloc_sysmem(65536)
pages[0:4] = b"page"
seen = {
    "id": card.read_config(0, 4),
    "chip": card.map_bar(0, fmt="I")[0xA00 // 4],
    "vram": bytes(vram[0x1000:0x1008]).decode(),
    "pages": [bytes(pages[0:4]).decode(), len(set(addresses))],
}
print(json.dumps(seen))
