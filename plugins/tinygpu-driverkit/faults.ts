// The known failures of an eGPU behind TinyGPU, shared by error messages, doctor's checks and `doctor --explain`.
import { FarbufError, type ErrorCode, type Finding, type KnownFailure } from '../../plugin.js';

type Fault = Omit<KnownFailure, 'pattern'> & { readonly pattern?: RegExp };

const POWER_CYCLE = 'Power-cycle the enclosure';
const OTHER_DOCK = `${POWER_CYCLE}, and prefer a dock with an ASM2464 (USB4) bridge to a Thunderbolt 5 one`;
const OTHER_CARD =
  'No tinygrad release mends this, and swapping the firmware file is not enough (inferred). Use a card that 570.144 lists, or the option vram: bar, which needs no firmware';
const PINNED = 'pip install "tinygrad>=0.13,<0.15"';
export const INSTALL_APP = 'Install TinyGPU.app as docs/tinygpu.md in tinygrad describes, and run "TinyGPU install"';

export const FAULTS = {
  gspTimeout: {
    pattern: /RPC call 4097 failed with result 101|FBFLCN.{0,40}UNRECOGNIZED_CLIENT/,
    cause:
      "The card's GSP firmware timed out while starting. The card still answered, so this is not the Thunderbolt 5 link drop, whose reads are all ones (inferred). " +
      "The likely cause is a card newer than tinygrad's firmware, 570.144 (reported for the RTX 5060 Ti, inferred for the RTX PRO 5000)",
    fix: `Do not retry: each boot can panic the Mac. "farbuf doctor" checks the card's id and its link without booting. ${OTHER_CARD}`,
  },
  newerThanFirmware: {
    pattern: /\b(10de:|0x)(2bb3|2d04)\b|RTX PRO 5000 Blackwell|RTX 5060 ?Ti/i,
    cause:
      "The card is not in the device list of tinygrad's firmware, 570.144, so that firmware will probably not start on it (inferred: absence is not proof)",
    fix: OTHER_CARD,
  },
  allOnes: {
    pattern: /KeyError: 63\b/,
    cause:
      "The card's registers read all ones: its link dropped or its BARs were cleared, which is reported behind Intel Thunderbolt 5 bridges. The firmware's age is not the cause",
    fix: `${OTHER_DOCK}. Do not add 0x3f to tinygrad's table of chips`,
  },
  gspSilent: {
    pattern: /Timeout waiting for RPC response for command 103\b/,
    cause: 'The firmware started and then fell silent, as when the link drops in a Thunderbolt 5 enclosure (inferred)',
    fix: OTHER_DOCK,
  },
  linkRetrain: {
    pattern: /Must be table pt=0x|Disabling the port after a link timeout/,
    cause: 'The link dropped: a retraining through an Intel Thunderbolt 5 bridge (8086:5786) never finished (reported)',
    fix: `${OTHER_DOCK}. On Ada, the GSP registry keys RMPcieLinkSpeed=0x800002AA and PCIEPowerControl=3 are reported to help; tinygrad does not set them`,
  },
  secondBoot: {
    pattern: /FSP didn't respond to message/,
    cause: 'A Blackwell card boots once for each power-on: unloading its firmware spoils the next boot (reported)',
    fix: `${POWER_CYCLE}, and keep one node running rather than starting many`,
  },
  iommuPanic: {
    pattern: /VIOLATION_T\d+_DART_INVALID_ERR_MASK/,
    cause: "The Mac's IOMMU caught a stray DMA. One reported trigger is firmware left running after its client went",
    fix: `Stop retrying. ${POWER_CYCLE}, never end tinygrad with SIGKILL, and use tinygrad 0.13 or later (inferred)`,
  },
  dmaStalled: {
    pattern: /DMA does not progress/,
    cause: 'An old tinygrad gave a wrong address for the boot image where BAR1 is 256 MiB (reported)',
    fix: `Upgrade, which appears to mend it (inferred): ${PINNED}`,
  },
  booter: {
    pattern: /Booter failed to execute, mailbox is/,
    cause:
      "The card's SEC2 refused the boot, for a reason that is not known. A missing /dev/nvidiactl is normal on macOS",
    fix: `${POWER_CYCLE} and update tinygrad (inferred)`,
  },
  gspNeverStarted: {
    pattern: /Timeout waiting for RPC response for command 4097\b/,
    cause:
      'The firmware never finished starting. The reason is not known, and a longer timeout is reported not to help',
    fix: `${OTHER_DOCK} (inferred)`,
  },
  noDriver: {
    pattern: /failed to connect to tinygpu driver|Driver not available\./,
    cause: "TinyGPU's extension is not attached to a card: there is none, or the extension is not approved",
    fix: 'Check "TinyGPU status" and "system_profiler SPPCIDataType"',
  },
  notDisplayClass: {
    pattern: /Type: 3D Controller/,
    cause: "The card's PCI class is 0x0302, as on data-centre cards, and TinyGPU attaches only to class 0x0300",
    fix: 'Use a card that is a VGA-compatible controller',
  },
  unknownId: {
    pattern: /\b(AMD|NV):\d+ does not exist|IndexError: list index out of range/,
    cause:
      'After "No interface for AMD:0 is available" (or NV:0): tinygrad found no card that it knows. The id is outside its list, or macOS has not enumerated the card',
    fix: 'Run "farbuf doctor", which compares the id. Update tinygrad or change the card; if none is listed, check its power, seating and cable',
  },
  notEnumerated: {
    cause: 'macOS lists no NVIDIA or AMD card',
    fix: "Check the card's power, seating and cable, and restart the Mac with it attached (inferred)",
  },
  unconfigured: {
    pattern: /\b(BAR\d|MMIO)\b.{0,60}\b0xffffffff\b/i,
    cause: "The card's BARs were never assigned, or a reset or sleep cleared them (reported)",
    fix: 'Restart the Mac with the enclosure attached and powered',
  },
  forcedCard: {
    pattern: /assert self\.tmr_size <= self\.max_tmr_size/,
    cause: "A card outside tinygrad's list, such as the RX 7800M, was forced past it (reported)",
    fix: 'Treat the card as unsupported',
  },
  rdna2: {
    pattern: /\b(1002:|0x)73bf\b/i,
    cause: 'The card is RDNA2, which tinygrad does not support through TinyGPU',
    fix: 'Use RDNA3 or later',
  },
  intelMac: {
    pattern: /\bCATERR\b|MAILBOX0\W{1,5}0x80000000\b/,
    cause: 'On an Intel Mac the card gets DMA memory read-only (reported; that this causes the panics is not proven)',
    fix: 'Use a Mac with Apple silicon',
  },
  dmaSlots: {
    pattern: /system\.py", line \d+, in alloc_sysmem/,
    cause: 'With an IndexError: the server refused DMA memory. It gives a connection 128 allocations and frees none',
    fix: 'Restart the client, and pool DMA memory in a few large allocations',
  },
  noDocker: {
    pattern: /No such file or directory: 'docker'|Cannot connect to the Docker daemon/,
    cause: "On a Mac, tinygrad's default compiler for NVIDIA cards runs in Docker",
    fix: 'Install and start Docker, or set the option device to PCI+NV:NAK, whose compiler needs none',
  },
  compilerFolder: {
    pattern: /cc1plus: fatal error:.{0,300}\.cu: No such file or directory/,
    cause: "tinygrad's nvcc container sees only /var/folders and the home folder",
    fix: 'Point TMPDIR under one of them. That also moves the socket and the lock',
  },
  resetting: {
    pattern: /\b0xffff0001\b/i,
    cause: 'The card has not come back from a reset (reported for the RTX 5090)',
    fix: POWER_CYCLE,
  },
  serverDied: {
    pattern: /BrokenPipeError|org\.tinygrad\.tinygpu\.driver2.{0,80}terminated waiting/,
    cause: 'The TinyGPU server went away, as it does when the card vanishes',
    fix: 'Check the cable and "farbuf doctor". If the server cannot be ended or ioreg hangs, restart the Mac',
  },
  wpr2Reset: {
    pattern: /WPR2 is up\. Issuing a full reset/,
    cause:
      'Not a fault: tinygrad resets a card on which firmware has run, which is each time that it reopens an Ada card',
    fix: 'Nothing needs doing',
  },
  locked: {
    pattern: /Failed to acquire lock file (nv|am)_usb4\.lock/,
    cause: 'Another client holds the card, and TinyGPU serves one at a time',
    fix: '"lsof" on the lock file names it. End it, or reach the card through that process if it is a farbuf node',
  },
  silent: {
    cause:
      'The TinyGPU server is silent: it is serving a client that took no lock, or is stuck on a card that vanished',
    fix: '"lsof -U" lists its clients. If it has none, restart the Mac',
  },
  noServer: {
    pattern: /Failed to connect to TinyGPU server at/,
    cause: 'The TinyGPU server did not start',
    fix: 'Run "TinyGPU server SOCKET" by hand and read what it prints',
  },
  notApproved: {
    pattern: /Extension awaiting approval\.|\[activated waiting for user\]/,
    cause: "TinyGPU's driver extension is not approved",
    fix: 'Enable it in System Settings > General > Login Items & Extensions > Driver Extensions',
  },
  fallsOffBus: {
    pattern: /fallen off the bus|Razer Core X V2|AOOSTAR EG02|\b8086[:,]5786\b/i,
    cause: 'Cards are reported to drop off the bus behind Intel Thunderbolt 5 bridges, with or without tinygrad',
    fix: 'If reads turn to all ones, use a Thunderbolt 4 or USB4 dock, such as one with an ASM2464 bridge',
  },
  gone: {
    cause: 'The card has left the bus: its link dropped or it was unplugged',
    fix: OTHER_DOCK,
  },
  protocol: {
    cause: "What listens on the socket does not speak version 2 of TinyGPU's protocol",
    fix: 'Install the TinyGPU.app that tinygrad 0.13 or 0.14 uses, and check the option socket',
  },
  bootBegun: {
    cause: 'A firmware boot has begun on the card since it was last reset',
    fix: `${POWER_CYCLE}. With vram: tinygrad, the option reset: true lets tinygrad reset the card instead, which can panic the Mac`,
  },
  notReady: {
    cause: "The card's own start-up has not finished",
    fix: `Wait a few seconds. If it stays so: ${POWER_CYCLE.toLowerCase()}`,
  },
  tinygrad: {
    cause: 'VRAM through tinygrad needs Python 3.11 or later with tinygrad 0.13 or 0.14',
    fix: `Run ${PINNED}, and name that interpreter in the option python`,
  },
} as const satisfies Record<string, Fault>;

export type FaultName = keyof typeof FAULTS;

export const knownFailures = Object.values<Fault>(FAULTS).filter((it): it is KnownFailure => it.pattern !== undefined);

/** Makes the error for a known fault. `seen` describes what was observed. */
export function failure(name: FaultName, seen: string, code: ErrorCode = 'DEVICE'): FarbufError {
  const { cause, fix } = FAULTS[name];
  return new FarbufError(code, `tinygpu: ${seen}. ${cause}`, { fix });
}

export function finding(status: Finding['status'], name: FaultName, seen: string): Finding {
  const { cause, fix } = FAULTS[name];
  return { status, evidence: `${seen}\n${cause}`, fix };
}
