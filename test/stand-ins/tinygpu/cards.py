"""The GPUs that the test server simulates. Register values follow the vendors' headers; none was read from a card."""

import mmap
import struct
from dataclasses import dataclass

MIB = 1 << 20
BOOT_42, VRAM_MIB, FSP_PROGRESS = 0xA00, 0x1183A4, 0xAD00BC
NVIDIA_BARS = {0: 64 * MIB, 1: 256 * MIB, 3: 32 * MIB}
BAR_ADDRESSES = {0: 0x300000000, 1: 0x340000000, 2: 0x360000000, 3: 0x350000000, 5: 0x370000000}
X4_AT_16, X16_AT_16, X16_AT_32 = 0x44, 0x104, 0x105


@dataclass
class Model:
    identity: int
    bars: dict[int, int]
    register_bar: int
    registers: dict[int, int]
    link: int = X4_AT_16
    fastest_link: int = X16_AT_32


MODELS = {
    # An RTX PRO 5000, with the same values as the device in traces.json.
    "blackwell": Model(
        0x2BB310DE, NVIDIA_BARS, 0, {0: 0x1B2000A1, BOOT_42: 0x1B2A1000, VRAM_MIB: 73728, FSP_PROGRESS: 0xFF}
    ),
    "ampere": Model(
        0x220410DE,
        NVIDIA_BARS,
        0,
        {0: 0xB72000A1, BOOT_42: 0x172A1000, VRAM_MIB: 24576, 0x118128: 1, 0x118234: 0x3FF},
        fastest_link=X16_AT_16,
    ),
    "amd": Model(
        0x744C1002, {0: 256 * MIB, 2: 2 * MIB, 5: MIB}, 5, {0x378C: 24560, 4 * 0x16063: 1 << 31}, X16_AT_16, X16_AT_16
    ),
}


class Card:
    """Config space and BARs. `settings` is described in index.js."""

    def __init__(self, settings: dict) -> None:
        model = MODELS[settings.get("card", "blackwell")]
        self.gone = False
        self.vram_mask = settings.get("vramMask", -1)
        self.register_bar = model.register_bar
        self.bars = {index: mmap.mmap(-1, size) for index, size in model.bars.items()}
        if 1 in self.bars:
            self.bars[1][0x2000:MIB] = b"\xee" * (MIB - 0x2000)  # VRAM does not start clean
        for offset, value in {**model.registers, **dict(settings.get("registers", []))}.items():
            struct.pack_into("<I", self.bars[model.register_bar], offset, value)

        self.config = bytearray(4096)
        words = {0x00: model.identity, 0x04: 7, 0x08: 0x030000A1, 0x10: 0xA0000000, 0x34: 0x60, 0x60: 0x10}
        words |= {0x6C: model.fastest_link, 0x70: model.link << 16}
        for offset, value in {**words, **dict(settings.get("config", []))}.items():
            struct.pack_into("<I", self.config, offset, value)

    def read_config(self, offset: int, width: int) -> int:
        return int.from_bytes(b"\xff" * width if self.gone else self.config[offset : offset + width], "little")

    def write_config(self, offset: int, width: int, value: int) -> None:
        self.config[offset : offset + width] = value.to_bytes(8, "little")[:width]

    def read(self, bar: int, offset: int, length: int) -> bytes:
        offset = self._decoded(bar, offset)
        return b"\xff" * length if self.gone else self.bars[bar][offset : offset + length]

    def write(self, bar: int, offset: int, data: bytes) -> None:
        offset = self._decoded(bar, offset)
        if not self.gone:
            self.bars[bar][offset : offset + len(data)] = data

    def _decoded(self, bar: int, offset: int) -> int:
        return offset if bar == self.register_bar else offset & self.vram_mask
