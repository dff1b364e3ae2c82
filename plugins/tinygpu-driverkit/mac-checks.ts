// `farbuf doctor`'s checks of the Mac, TinyGPU.app, its driver extension and the PCI bus. They do not touch the card.
import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { release } from 'node:os';
import { promisify } from 'node:util';
import { messageOf, type DoctorCheck, type Finding } from '../../plugin.js';
import { finding, INSTALL_APP } from './faults.js';
import type { Options } from './options.js';

/** The timeout for system commands, which hang if an eGPU has dropped off the PCI bus while in use. */
const COMMAND_MS = 8000;
const DARWIN_OF_MACOS_13 = 22;
const PROFILE = ['/usr/sbin/system_profiler', 'SPPCIDataType'] as const;

export interface Mac {
  readonly arch: string;
  /** Darwin's version. */
  readonly release: string;
  exists(path: string): boolean;
  output(command: string, ...args: string[]): Promise<string>;
}

const thisMac: Mac = {
  arch: process.arch,
  release: release(),
  exists: existsSync,
  async output(command, ...args) {
    const limits = { timeout: COMMAND_MS, killSignal: 'SIGKILL', maxBuffer: 64 << 20 } as const;
    return (await promisify(execFile)(command, args, limits)).stdout;
  },
};

function machine({ arch, release: darwin }: Mac): Finding {
  const evidence = `${arch}, Darwin ${darwin}`;
  if (Number.parseInt(darwin) < DARWIN_OF_MACOS_13)
    return { status: 'failure', evidence, fix: 'Upgrade to macOS 13 or later' };
  return arch === 'arm64' ? { status: 'ok', evidence } : finding('failure', 'intelMac', evidence);
}

/** Parses the output of `TinyGPU status`, whose exit code is always 0. */
function extension(text: string): Finding {
  const evidence = text.trim().split('\n')[0] ?? '';
  if (text.includes('Extension is ready')) return { status: 'ok', evidence };
  if (text.includes('awaiting approval')) return finding('failure', 'notApproved', evidence);
  if (text.includes('not installed')) return { status: 'failure', evidence, fix: INSTALL_APP };
  return { status: 'unknown', evidence, fix: 'Wait a moment, then see "systemextensionsctl list"' };
}

function card(profile: string): Finding {
  // Match the device type as well as the vendor, since a card's audio function has the same vendor id.
  const entry = profile
    .split(/\n\s*\n/)
    .find((it) => /Vendor ID: 0x(10de|1002)/i.test(it) && /Type: .*(VGA|3D|Display)/i.test(it));
  if (!entry) return finding('warning', 'notEnumerated', 'system_profiler SPPCIDataType shows no such GPU');
  const evidence = (entry.match(/^\s*(Type|Vendor ID|Device ID|Link Width|Link Speed): .*$/gm) ?? [])
    .map((it) => it.trim())
    .join(', ');
  return /Type: 3D Controller/.test(entry)
    ? finding('failure', 'notDisplayClass', evidence)
    : { status: 'ok', evidence };
}

function bridge(registry: string): Finding {
  if (!/pci8086,5786|"device-id" = <86570000>/.test(registry))
    return { status: 'ok', evidence: 'no Intel Thunderbolt 5 bridge is on the bus' };
  return finding(
    'warning',
    'fallsOffBus',
    "an Intel Thunderbolt 5 bridge (8086:5786) is on the bus; that it is the card's is inferred",
  );
}

async function compiler(mac: Mac): Promise<Finding> {
  const profile = await mac.output(...PROFILE).catch(() => '');
  if (!/Vendor ID: 0x10de/i.test(profile)) return { status: 'ok', evidence: 'no NVIDIA card needs Docker' };
  return mac.output('docker', 'info').then(
    () => ({ status: 'ok', evidence: 'Docker answers' }),
    (error: unknown) => finding('warning', 'noDocker', `"docker info" failed: ${messageOf(error)}`),
  );
}

export function macChecks({ app, vram, device }: Options, mac: Mac = thisMac): DoctorCheck[] {
  // A missing app is only a warning, since most Macs have no eGPU.
  if (!mac.exists(app))
    return [
      {
        name: 'TinyGPU app',
        run: () => ({ status: 'warning', evidence: `${app} is missing; only an eGPU needs it`, fix: INSTALL_APP }),
      },
    ];
  const from =
    (judge: (text: string) => Finding, command: string, ...args: string[]) =>
    () =>
      mac.output(command, ...args).then(judge, (error: unknown): Finding => ({
        status: 'unknown',
        evidence: `${command} gave no answer: ${messageOf(error)}`,
        fix: 'If it hangs, a card vanished during a call: restart the Mac',
      }));
  return [
    { name: 'TinyGPU machine', run: () => machine(mac) },
    { name: 'TinyGPU app', run: () => ({ status: 'ok', evidence: app }) },
    { name: 'TinyGPU extension', run: from(extension, app, 'status') },
    { name: 'eGPU on the bus', run: from(card, ...PROFILE) },
    { name: 'eGPU enclosure', run: from(bridge, '/usr/sbin/ioreg', '-r', '-c', 'IOPCIDevice', '-l', '-w0') },
    ...(vram === 'tinygrad' && !device?.includes(':') ? [{ name: 'eGPU compiler', run: () => compiler(mac) }] : []),
  ];
}
