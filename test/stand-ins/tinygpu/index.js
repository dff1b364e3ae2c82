import { spawn } from 'node:child_process';
import { existsSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { eventually } from '../../support/peers.js';

const APP = fileURLToPath(new URL('./server.py', import.meta.url));

export const COMMAND = { mapBar: 1, dma: 2, readConfig: 3, writeConfig: 4, reset: 5, read: 6, write: 7 };
export const WPR2_SET = [[0x1fa828, 0x1ffffe00]];

/**
 * Sets up a simulated card, with its socket and locks in a new folder. The plugin starts the card's server.
 * Settings:
 *
 *   card        blackwell (the default), ampere or amd
 *   config      [offset, word] pairs that override words of its PCI config space
 *   registers   the same for its registers
 *   vramMask    a mask applied to VRAM addresses, to simulate stuck address lines
 *   largestDma  the largest DMA allocation that is granted
 *   shortTable  only the first part of a large DMA allocation is mapped for the card
 *   noDriver    the DriverKit extension is not attached to the card
 */
export function standInCard(settings = {}, parent = tmpdir()) {
  const folder = mkdtempSync(join(parent, 'tg-'));
  const socket = join(folder, 's');
  writeFileSync(`${socket}.json`, JSON.stringify(settings));
  const card = {
    folder,
    socket,
    options: { socket, locks: folder, app: APP, timeout: 60_000 },
    plugins: (options) => [{ use: 'tinygpu-driverkit', options: { ...card.options, ...options } }],
    events(name) {
      const lines = existsSync(`${socket}.log`) ? readFileSync(`${socket}.log`, 'utf8').split('\n').slice(0, -1) : [];
      return lines.map((line) => JSON.parse(line)).filter(({ event }) => event === name);
    },
    requests: (...commands) => card.events('request').filter(({ command }) => commands.includes(command)),
    /**
     * Makes the card `vanish`, or makes the server `die` or `freeze`. The fault happens at once, unless `when` has
     * `afterBytes` (an amount of BAR traffic) or `onCommand` (a request's command number).
     */
    fault(what, when = {}) {
      writeFileSync(`${socket}.next`, JSON.stringify({ what, ...when }));
      renameSync(`${socket}.next`, `${socket}.fault`);
    },
    thaw: () => rmSync(`${socket}.fault`),
    async start() {
      spawn(APP, ['server', socket], { stdio: 'ignore' }).unref();
      await eventually(() => card.events('started')[0].pid);
    },
    /** Deletes the folder. The server then exits, because its socket is gone. */
    remove: () => rmSync(folder, { recursive: true, force: true }),
  };
  return card;
}

/** Lets a suite create stand-in cards. Call it after `useNodes`, so that nodes close before cards are removed. */
export function useCards() {
  const cards = [];
  afterEach(() => cards.splice(0).forEach((card) => card.remove()));
  return (settings) => cards[cards.push(standInCard(settings)) - 1];
}
