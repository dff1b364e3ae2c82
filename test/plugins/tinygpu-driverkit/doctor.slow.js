import assert from 'node:assert/strict';
import { cardChecks } from '../../../dist/plugins/tinygpu-driverkit/card-checks.js';
import { lockCard } from '../../../dist/plugins/tinygpu-driverkit/connect.js';
import { FAULTS, knownFailures } from '../../../dist/plugins/tinygpu-driverkit/faults.js';
import { macChecks } from '../../../dist/plugins/tinygpu-driverkit/mac-checks.js';
import { COMMAND, useCards, WPR2_SET } from '../../stand-ins/tinygpu/index.js';
import { useCommandLine } from '../../support/command-line.js';

/** Runs the checks and returns the findings that are not ok, except for checks skipped after an earlier failure. */
async function troubles(checks) {
  const found = [];
  for (const { name, run } of checks) found.push({ name, ...(await run()) });
  return found.filter(({ status, evidence }) => status !== 'ok' && !evidence.startsWith('not checked'));
}

function assertOnly(found, name, status, pattern) {
  assert.deepEqual(
    found.map((it) => [it.name, it.status]),
    [[name, status]],
  );
  assert.match(`${found[0].evidence} ${found[0].fix}`, pattern);
}

describe("tinygpu-driverkit's doctor", () => {
  const newCard = useCards();

  describe('at the card', () => {
    for (const card of ['ampere', 'amd']) {
      it(`finds nothing wrong with the ${card} card, and lets go of it`, async () => {
        const { options } = newCard({ card });
        assert.deepEqual(await troubles(cardChecks(options)), []);
        lockCard(options).release();
      });
    }

    const casesByCheck = {
      'eGPU identity': [
        ['a card that has gone', { config: [[0, 0xffffffff]] }, 'failure', /left the bus/],
        ['a card stuck in reset', { config: [[0, 0xffff0001]] }, 'failure', /not come back from a reset/],
        ['no driver', { noDriver: true }, 'failure', /not attached/],
      ],
      'eGPU BARs': [
        ['cleared BARs', { config: [[0x10, 0]] }, 'failure', /never assigned/],
        ['disabled memory', { config: [[4, 0]] }, 'failure', /command register/],
      ],
      'eGPU link': [['a looping capability list', { config: [[0x60, 0x6001]] }, 'unknown', /no PCI Express/]],
      'eGPU chip': [
        ['a link drop', { registers: [[0xa00, 0xffffffff]] }, 'failure', /all ones.*Thunderbolt 5.*ASM2464/],
      ],
      'eGPU start-up': [['an unfinished start-up', { registers: [[0x118234, 0xbadf4100]] }, 'warning', /not finished/]],
      'eGPU firmware state': [['an earlier boot', { registers: WPR2_SET }, 'warning', /WPR2 is set/]],
      'eGPU firmware support': [
        ['a card newer than the firmware', { card: 'blackwell' }, 'warning', /not a link drop \(inferred\).*570\.144/s],
        ['RDNA2', { card: 'amd', config: [[0, 0x73bf1002]] }, 'warning', /RDNA3 or later/],
        ['an unlisted id', { card: 'amd', config: [[0, 0x747e1002]] }, 'warning', /do not list 1002:747e/],
      ],
    };
    for (const [check, cases] of Object.entries(casesByCheck)) {
      for (const [what, settings, ...expected] of cases) {
        it(`names ${what}`, async () => {
          assertOnly(await troubles(cardChecks(newCard({ card: 'ampere', ...settings }).options)), check, ...expected);
        });
      }
    }

    it('leaves alone a card that someone holds', async () => {
      const card = newCard();
      const lock = lockCard(card.options);
      assertOnly(await troubles(cardChecks(card.options)).finally(lock.release), 'eGPU lock', 'warning', /lsof/);
      assert.deepEqual(card.events('started'), []);
    });
  });

  describe('at the Mac', () => {
    const gpu = (type) =>
      `PCI:\n\n    pci10de,2bb3:\n\n      Type: ${type}\n      Vendor ID: 0x10de\n      Device ID: 0x2bb3\n`;
    const healthy = {
      TinyGPU: 'Extension is ready!',
      system_profiler: gpu('VGA-Compatible Controller'),
      ioreg: '',
      docker: '',
    };
    const checksOf = ({ arch = 'arm64', release = '25.2.0', installed = true, device, ...outputs }) =>
      macChecks(
        { app: '/apps/TinyGPU', vram: 'tinygrad', device },
        {
          arch,
          release,
          exists: () => installed,
          output: async (command) =>
            ({ ...healthy, ...outputs })[command.split('/').at(-1)] ?? assert.fail('timed out'),
        },
      );

    it('finds nothing wrong with a healthy one', async () => assert.deepEqual(await troubles(checksOf({})), []));

    it('needs no Docker for another compiler', async () =>
      assert.deepEqual(await troubles(checksOf({ docker: null, device: 'PCI+NV:NAK' })), []));

    for (const [mac, ...expected] of [
      [{ arch: 'x64' }, 'TinyGPU machine', 'failure', /Apple silicon/],
      [{ release: '21.6.0' }, 'TinyGPU machine', 'failure', /macOS 13/],
      [{ installed: false }, 'TinyGPU app', 'warning', /missing/],
      [{ TinyGPU: 'Driver extension not installed.' }, 'TinyGPU extension', 'failure', /TinyGPU install/],
      [{ TinyGPU: 'Extension awaiting approval.' }, 'TinyGPU extension', 'failure', /Driver Extensions/],
      [{ system_profiler: gpu('Audio Device') }, 'eGPU on the bus', 'warning', /seating/],
      [{ system_profiler: gpu('3D Controller') }, 'eGPU on the bus', 'failure', /0x0302/],
      [{ ioreg: '  |   "device-id" = <86570000>' }, 'eGPU enclosure', 'warning', /Thunderbolt 5.*inferred/],
      [{ docker: null }, 'eGPU compiler', 'warning', /Docker.*NV:NAK/s],
      [{ ioreg: null }, 'eGPU enclosure', 'unknown', /restart the Mac/],
    ]) {
      it(`reports ${expected[0]}: ${expected[2].source}`, async () =>
        assertOnly(await troubles(checksOf(mac)), ...expected));
    }
  });

  it('gives each known log line its own diagnosis, and a healthy log none', () => {
    const lines = {
      gspTimeout: 'RuntimeError: RPC call 4097 failed with result 101',
      newerThanFirmware: '      Device ID: 0x2bb3',
      allOnes: '    | KeyError: 63',
      gspSilent: 'RuntimeError: Timeout waiting for RPC response for command 103',
      linkRetrain: 'AssertionError: Must be table pt=0x0, 0xffffffffffffffff',
      secondBoot: "TimeoutError: FSP didn't respond to message",
      iommuPanic: 'panic(cpu 0): VIOLATION_T8110_DART_INVALID_ERR_MASK',
      dmaStalled: 'TimeoutError: DMA does not progress',
      booter: 'AssertionError: Booter failed to execute, mailbox is 0000000b',
      gspNeverStarted: 'RuntimeError: Timeout waiting for RPC response for command 4097',
      noDriver: 'RuntimeError: RPC failed: Driver not available. Check: System Report',
      notDisplayClass: '      Type: 3D Controller',
      unknownId: 'RuntimeError: AMD:0 does not exist',
      unconfigured: 'BAR0 reads 0xFFFFFFFF',
      forcedCard: '    assert self.tmr_size <= self.max_tmr_size',
      rdna2: 'found 1002:73bf',
      intelMac: 'panic: x86 CPU CATERR detected',
      dmaSlots: '  File "tinygrad/runtime/support/system.py", line 440, in alloc_sysmem',
      noDocker: "FileNotFoundError: [Errno 2] No such file or directory: 'docker'",
      compilerFolder: 'cc1plus: fatal error: /tmp/tmpab12.cu: No such file or directory',
      resetting: 'config 0: 0xffff0001',
      serverDied: 'BrokenPipeError: [Errno 32] Broken pipe',
      wpr2Reset: 'nv usb4: WPR2 is up. Issuing a full reset.',
      locked: 'RuntimeError: Failed to acquire lock file nv_usb4.lock.',
      noServer: 'RuntimeError: Failed to connect to TinyGPU server at /var/folders/x/T/tinygpu.sock.',
      notApproved: 'org.tinygrad.tinygpu.driver2 (1.0.0/3) [activated waiting for user]',
      fallsOffBus: 'GPU has fallen off the bus',
    };
    const matching = (line) => knownFailures.filter(({ pattern }) => pattern.test(line));
    for (const [name, line] of Object.entries(lines)) assert.deepEqual(matching(line), [FAULTS[name]], name);
    assert.equal(Object.keys(lines).length, knownFailures.length);
    assert.deepEqual(
      ['opened device NV from pid:63', 'Extension is ready!', 'Device ID: 0x2bb4'].flatMap(matching),
      [],
    );
  });

  describe('on the command line', () => {
    const cli = useCommandLine();

    it('tells old firmware from a link drop in a log, on any machine', async () => {
      const input = 'FBFLCN error: UNRECOGNIZED_CLIENT -> HUBCLIENT_CE0 -> HUBCLIENT_VIP\nKeyError: 63\n';
      const { stdout } = await cli.run(['doctor', '--explain', '-'], { input });
      assert.match(
        stdout.replace(/\s+/g, ' '),
        /not the Thunderbolt 5 link drop.*inferred for the RTX PRO 5000.*link dropped/,
      );
    });

    it('reads the card and neither allocates, writes nor boots, even where booting is allowed', async function () {
      this.timeout(300_000); // a whole doctor run starts many processes
      const card = newCard();
      cli.write('.farbufrc.json', JSON.stringify({ plugins: card.plugins({ vram: 'tinygrad', python: '/absent' }) }));
      const { stdout } = await cli.run(['doctor', '--json', '--timeout', '120'], { env: { PATH: process.env.PATH } });
      const { checks, matrix } = JSON.parse(stdout);
      const evidence = (name) => checks.find((it) => it.name === name).evidence;
      assert.match(evidence('eGPU link'), /^x4 at 16 GT\/s/);
      assert.match(evidence('eGPU firmware support'), /10de:2bb3.*570\.144/s);
      assert.match(evidence('tinygrad'), /cannot be run/);
      assert.deepEqual([...new Set(matrix.map((it) => it.memory))], ['host']);
      assert.deepEqual(card.requests(COMMAND.dma, COMMAND.write, COMMAND.writeConfig, COMMAND.reset), []);
    });
  });
});
