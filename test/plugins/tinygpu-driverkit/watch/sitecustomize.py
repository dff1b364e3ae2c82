"""Runs before the sidecar in tests. If BOOT_ERROR is set, tinygrad's NVIDIA boot fails with that message."""

import os
import sys


def log(event: str) -> None:
    with open(os.environ["WATCH_LOG"], "a") as file:
        file.write(f"{event} {os.getpid()}\n")


def stay_offline(event: str, _: object) -> None:
    if event in ("urllib.Request", "socket.getaddrinfo"):
        raise RuntimeError("tests download nothing")


def watch_shutdown() -> None:
    from tinygrad.runtime.ops_cpu import CPUDevice

    finalize = CPUDevice.finalize

    def finalize_aloud(device: object) -> None:
        print("finalizing", flush=True)  # as tinygrad does when a device has hung
        finalize(device)
        log("finalized")

    CPUDevice.finalize = finalize_aloud


def fail_boot(message: str) -> None:
    from tinygrad.runtime.support.nv.nvdev import NVDev

    def fail(_: object) -> None:
        raise RuntimeError(message)

    NVDev._early_mmu_init = fail


sys.addaudithook(stay_offline)
log("started")
if os.environ.get("DEV") == "CPU":
    watch_shutdown()
if "BOOT_ERROR" in os.environ:
    fail_boot(os.environ["BOOT_ERROR"])
