// Reads a card's identity and state. Nothing here writes to it.
import type { Client } from './client.js';
import { failure } from './faults.js';
import { bits, hex, MiB } from './numbers.js';

const ALL_ONES = 0xffffffff;
const STILL_RESETTING = 0xffff0001;
const VENDORS: Record<number, Identity['vendor']> = { 0x10de: 'NVIDIA', 0x1002: 'AMD' };

const CONFIG = { id: 0x00, command: 0x04, bars: 0x10, capabilities: 0x34 };
const MEMORY_ENABLED = 1 << 1;
const EXPRESS = { id: 0x10, linkCapabilities: 0x0c, linkStatus: 0x12 };
const MOST_CAPABILITIES = 48;
const GIGATRANSFERS = [0, 2.5, 5, 8, 16, 32, 64];

const NVIDIA = {
  bar: 0,
  boot42: 0xa00,
  vramMiB: 0x1183a4,
  bootMask: 0x118128,
  bootProgress: 0x118234,
  fspProgress: 0xad00bc,
  wpr2High: 0x1fa828,
};
const ARCHITECTURES: Record<number, string> = {
  0x16: 'TU1',
  0x17: 'GA1',
  0x18: 'GH1',
  0x19: 'AD1',
  0x1a: 'GB1',
  0x1b: 'GB2',
};
const FIRST_WITH_FSP_PROGRESS = 0x1a;

/**
 * AMD register offsets. Those of the PSP (the security processor) assume its usual base address. The real base is in
 * the card's discovery table, which cannot be read without writing to the card.
 */
const AMD = { bar: 5, vramMiB: 0x378c, pspBootloader: 4 * 0x16063, pspAlive: 4 * 0x16091 };
const AMD_CHIPS: Record<number, string> = {
  0x73bf: 'Navi 21',
  0x744c: 'Navi 31',
  0x747e: 'Navi 32',
  0x7480: 'Navi 33',
  0x7550: 'Navi 48',
  0x7551: 'Navi 48',
  0x7590: 'Navi 44',
};

const TINYGRAD_NVIDIA_FAMILIES = [0x22, 0x24, 0x25, 0x26, 0x27, 0x28, 0x2b, 0x2c, 0x2d, 0x2f];
const TINYGRAD_AMD = [0x74a1, 0x744c, 0x7480, 0x7550, 0x7551, 0x7590, 0x75a0, 0x75a8];
const FIRST_BLACKWELL = 0x2900;
const BLACKWELL_IN_570_144 = [
  0x2b85, 0x2b87, 0x2bb1, 0x2bb4, 0x2c02, 0x2c05, 0x2c18, 0x2c19, 0x2c58, 0x2c59, 0x2f04, 0x2f18, 0x2f58,
];

export type Identity = {
  readonly vendor: 'NVIDIA' | 'AMD';
  readonly device: number;
  readonly id: string; // the PCI vendor and device ids, such as `10de:2bb3`
};
export type Bar = { readonly index: number; readonly bytes: number };
export type Link = { readonly gigatransfers: number; readonly width: number };
export type Links = { readonly now: Link; readonly most: Link };
export type Chip = { readonly chip: string; readonly vramBytes: number };
/** `ready`: the card has finished its own start-up. `bootBegun`: a driver has loaded firmware since the last reset. */
export type Firmware = { readonly ready: boolean; readonly bootBegun: boolean };
export type CardFacts = Identity & Chip & { readonly bars: Bar[]; readonly link?: Links; readonly firmware: Firmware };

/** Reads the card's PCI id. Also used to check that the card is still there. */
export async function identify(client: Client): Promise<Identity> {
  const value = await client.readConfig(CONFIG.id, 4);
  const seen = `config space reads 0x${hex(value, 8)}`;
  if (value === ALL_ONES) throw failure('gone', seen);
  if (value === STILL_RESETTING) throw failure('resetting', seen);
  const [vendor, device] = [VENDORS[bits(value, 15, 0)], bits(value, 31, 16)];
  // An unknown vendor suggests that TinyGPU speaks the unsupported protocol version 1, where this read returns 0.
  if (!vendor) throw failure('protocol', `${seen}, which is neither NVIDIA nor AMD`);
  return { vendor, device, id: `${hex(bits(value, 15, 0))}:${hex(device)}` };
}

export async function readBars(client: Client): Promise<Bar[]> {
  const command = await client.readConfig(CONFIG.command, 2);
  if (!(command & MEMORY_ENABLED)) throw failure('unconfigured', `the command register is 0x${hex(command)}`);
  let assigned = false;
  const bars: Bar[] = [];
  for (let index = 0; index < 6; index++) {
    assigned ||= (await client.readConfig(CONFIG.bars + 4 * index, 4)) >>> 4 !== 0;
    const bytes = await client.mapBar(index);
    if (bytes) bars.push({ index, bytes });
  }
  if (!assigned || bars.length === 0) throw failure('unconfigured', 'no BAR has an address');
  return bars;
}

export async function readLinks(client: Client): Promise<Links | undefined> {
  const link = async (offset: number) => {
    const value = await client.readConfig(offset, 2);
    return { gigatransfers: GIGATRANSFERS[bits(value, 3, 0)] ?? 0, width: bits(value, 9, 4) };
  };
  let at = (await client.readConfig(CONFIG.capabilities, 1)) & ~3;
  for (let step = 0; at !== 0 && step < MOST_CAPABILITIES; step++) {
    const entry = await client.readConfig(at, 2);
    if (bits(entry, 7, 0) === EXPRESS.id)
      return { now: await link(at + EXPRESS.linkStatus), most: await link(at + EXPRESS.linkCapabilities) };
    at = bits(entry, 15, 8) & ~3;
  }
  return undefined;
}

/** Reads a register. Returns 0 if an NVIDIA chip refuses the read, as it does for some registers until it is ready. */
async function register(client: Client, bar: number, offset: number): Promise<number> {
  const value = await client.readRegister(bar, offset);
  if (value === ALL_ONES) throw failure('allOnes', `register 0x${hex(offset)} of BAR${bar} reads 0xffffffff`);
  return value >>> 16 === 0xbadf ? 0 : value;
}

export async function readChip(client: Client, { vendor, device }: Identity): Promise<Chip> {
  if (vendor === 'AMD')
    return { chip: AMD_CHIPS[device] ?? 'GPU', vramBytes: (await register(client, AMD.bar, AMD.vramMiB)) * MiB };
  const boot = await register(client, NVIDIA.bar, NVIDIA.boot42);
  const [architecture, model] = [bits(boot, 29, 24), bits(boot, 23, 20)];
  const prefix = ARCHITECTURES[architecture];
  const chip = prefix ? prefix + String(model).padStart(2, '0') : `architecture 0x${hex(architecture, 2)}`;
  return { chip, vramBytes: (await register(client, NVIDIA.bar, NVIDIA.vramMiB)) * MiB };
}

export async function readFirmware(client: Client, { vendor }: Identity): Promise<Firmware> {
  if (vendor === 'AMD') {
    const bootBegun = (await register(client, AMD.bar, AMD.pspAlive)) !== 0;
    return { ready: bootBegun || bits(await register(client, AMD.bar, AMD.pspBootloader), 31, 31) === 1, bootBegun };
  }
  const read = (offset: number) => register(client, NVIDIA.bar, offset);
  const ready =
    bits(await read(NVIDIA.boot42), 29, 24) >= FIRST_WITH_FSP_PROGRESS
      ? (await read(NVIDIA.fspProgress)) === 0xff
      : bits(await read(NVIDIA.bootMask), 0, 0) === 1 && bits(await read(NVIDIA.bootProgress), 7, 0) === 0xff;
  // Firmware sets up a protected memory region, WPR2, when it boots. So a nonzero upper bound of WPR2 means that a boot
  // has begun. A read that the chip refuses also returns nonzero, and is treated the same way.
  return { ready, bootBegun: (await client.readRegister(NVIDIA.bar, NVIDIA.wpr2High)) !== 0 };
}

export async function readCard(client: Client): Promise<CardFacts> {
  const identity = await identify(client);
  const [bars, link] = [await readBars(client), await readLinks(client)];
  const chip = await readChip(client, identity);
  return { ...identity, ...chip, bars, link, firmware: await readFirmware(client, identity) };
}

export function tinygradAccepts({ vendor, device }: Identity): boolean {
  return vendor === 'AMD' ? TINYGRAD_AMD.includes(device) : TINYGRAD_NVIDIA_FAMILIES.includes(device >> 8);
}

export function isNewerThanFirmware({ vendor, device }: Identity): boolean {
  return vendor === 'NVIDIA' && device >= FIRST_BLACKWELL && !BLACKWELL_IN_570_144.includes(device);
}
