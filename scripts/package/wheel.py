"""Writes the Python wheel, including the node's runtime. wheel.mjs passes the list of files as JSON on stdin."""

import base64
import hashlib
import json
import os
import sys
import zipfile
from pathlib import Path

EARLIEST_TIME = (1980, 1, 1, 0, 0, 0)


def write_wheel(output: str, dist_info: str, files: dict[str, str], texts: dict[str, str]) -> None:
    record = [f"{dist_info}/RECORD,,\n"]
    with zipfile.ZipFile(output, "w") as wheel:

        def add(name: str, data: bytes, is_executable: bool = False) -> None:
            entry = zipfile.ZipInfo(name, EARLIEST_TIME)
            entry.external_attr = (0o100755 if is_executable else 0o100644) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            record.append(f"{name},sha256={digest},{len(data)}\n")

        for name, path in files.items():
            add(name, Path(path).read_bytes(), os.access(path, os.X_OK))
        for name, text in texts.items():
            add(name, text.encode())
        add(f"{dist_info}/RECORD", "".join(record).encode())


if __name__ == "__main__":
    write_wheel(**json.load(sys.stdin))
