import assert from 'node:assert/strict';
import { once } from 'node:events';
import { closeSync, fstatSync, readFileSync, readSync, statSync } from 'node:fs';
import { createServer } from 'node:net';
import { addon } from '../../../dist/plugins/tinygpu-driverkit/addon.js';
import { identify } from '../../../dist/plugins/tinygpu-driverkit/card.js';
import { connect, lockCard } from '../../../dist/plugins/tinygpu-driverkit/connect.js';
import { COMMAND, useCards } from '../../stand-ins/tinygpu/index.js';
import { assertSameBytes, pattern } from '../../support/pattern.js';
import { eventually } from '../../support/peers.js';

const { scenarios } = JSON.parse(readFileSync(new URL('../../stand-ins/tinygpu/traces.json', import.meta.url)));
const recorded = (name) => scenarios['macos-v2'].find((it) => it.name === name);
const bytes = (hex) => Buffer.from(hex, 'hex');
const MiB = 2 ** 20;

describe("TinyGPU's protocol", () => {
  const newCard = useCards();
  const endings = [];
  afterEach(async () => {
    for (const end of endings.splice(0).reverse()) await end();
  });

  async function clientOf(card, options) {
    const client = await connect({ ...card.options, ...options });
    endings.push(() => client.close());
    return client;
  }

  describe('the test server', () => {
    function socketTo(card) {
      const socket = addon().tryConnect(card.socket);
      endings.push(() => addon().close(socket));
      return socket;
    }
    const socketOf = (card) => card.start().then(() => socketTo(card));

    /** Sends a recorded request and compares the reply. With `anywhere`, the DMA memory's bus address is ignored. */
    async function play(socket, { name, request, response, fds = 0, fdSize, fdHead, closed }, { anywhere } = {}) {
      const reply = await addon().exchange(socket, [bytes(request)], response.length / 2, 60_000);
      assert.equal(reply.bytes.toString('hex'), response, name);
      assert.equal(Number(reply.fd >= 0), fds, name);
      if (fds) {
        const head = Buffer.alloc(48);
        readSync(reply.fd, head, 0, 48, 0);
        const from = anywhere ? 16 : 0;
        assert.deepEqual(
          [fstatSync(reply.fd).size, head.toString('hex').slice(from)],
          [fdSize, fdHead.slice(from)],
          name,
        );
        closeSync(reply.fd);
      }
      if (closed) await assert.rejects(addon().exchange(socket, [], 1, 60_000), { code: 'PEER_LOST' });
    }

    it("answers with the real server's bytes and descriptors", async () => {
      const socket = await socketOf(newCard());
      const exchanges = scenarios['macos-v2'];
      for (const exchange of exchanges.slice(0, -1)) await play(socket, exchange);
      for (let index = 3; index < 128; index++)
        closeSync((await addon().exchange(socket, [bytes(exchanges.at(-1).request)], 17, 60_000)).fd);
      await play(socket, exchanges.at(-1));
    });

    for (const name of ['split-header', 'given-v1-request', 'no-driver']) {
      it(`hangs up as the real one does: ${name}`, async () => {
        await play(await socketOf(newCard({ noDriver: name === 'no-driver' })), scenarios[`macos-v2-${name}`][0]);
      });
    }

    it('leaves a second client in silence, then serves it afresh', async () => {
      const card = newCard();
      const first = await clientOf(card);
      await first.mapBar(0);
      closeSync((await first.allocateDma(1)).fd);
      const second = socketTo(card);
      const [unanswered, ...rest] = scenarios['macos-v2-second-client'];
      assert.equal(await addon().exchange(second, [bytes(unanswered.request)], 1, 100), undefined);
      await first.close();
      for (const exchange of rest) await play(second, exchange, { anywhere: true });
    });
  });

  describe('the client', () => {
    /** Returns a client of a server that only replays `exchanges`, and hangs up on any other request. */
    async function clientOfRecording(exchanges) {
      const card = newCard();
      const server = createServer((socket) => {
        let pending = '';
        socket.on('data', (data) => {
          for (pending += data.toString('hex'); pending;) {
            const match = exchanges.find(({ request }) => pending.startsWith(request));
            if (!match) return exchanges.some(({ request }) => request.startsWith(pending)) || socket.destroy();
            pending = pending.slice(match.request.length);
            socket[match.closed ? 'end' : 'write'](bytes(match.response));
          }
        });
      }).listen(card.socket);
      await once(server, 'listening');
      endings.push(() => server.close());
      return clientOf(card);
    }

    it("sends the recorded requests and understands the real server's replies", async () => {
      const client = await clientOfRecording(
        scenarios['macos-v2'].filter(({ name }) => !name.includes('before MAP_BAR')),
      );
      assert.deepEqual(await identify(client), { vendor: 'NVIDIA', device: 0x2bb3, id: '10de:2bb3' });
      assert.deepEqual([await client.readConfig(0x34, 1), await client.readConfig(0x72, 2)], [0x60, 0x44]);
      assert.deepEqual(
        [await client.mapBar(0), await client.mapBar(1), await client.mapBar(2)],
        [64 * MiB, 256 * MiB, undefined],
      );
      assert.deepEqual([await client.readRegister(0, 0), await client.readRegister(0, 0x1183a4)], [0x1b2000a1, 73728]);
      assert.equal((await client.read(1, 0x1000, 8)).toString('hex'), '0102030405060708');
    });

    it('writes and allocates with the recorded requests', async () => {
      const card = newCard();
      const client = await clientOf(card);
      await client.write(1, 0x1000, bytes('0102030405060708'));
      const { fd, size } = await client.allocateDma(0x4001);
      assert.deepEqual([size, fstatSync(fd).size], [20480, 20480]);
      closeSync(fd);
      assert.deepEqual(
        card.requests(COMMAND.write, COMMAND.dma).map((it) => it.bytes),
        [recorded('mmio write: no reply').request.slice(0, 66), recorded('sysmem 0x4001 bytes').request],
      );
    });

    it('takes the recorded refusal of DMA memory as one', async () => {
      const client = await clientOfRecording([recorded('129th sysmem allocation: error, no fd')]);
      assert.equal(await client.allocateDma(1), undefined);
    });

    for (const [name, message] of [
      ['macos-v2-no-driver', /Driver not available.*not attached/],
      ['macos-v1-given-v2-request', /does not speak version 2/],
    ]) {
      it(`explains the recording ${name}`, async () => {
        await assert.rejects(identify(await clientOfRecording(scenarios[name])), { code: 'DEVICE', message });
      });
    }

    it('cuts a write of more than 64 MiB, and fences each part with a read', async () => {
      const card = newCard();
      const [client, data] = [await clientOf(card), pattern(65 * MiB + 4)];
      await client.write(1, 8, data);
      const commands = card.requests(COMMAND.write, COMMAND.read).map(({ command }) => command);
      assert.match(commands.join(''), /^(76){2,}$/);
      assertSameBytes(await client.read(1, 8 + 64 * MiB, MiB + 4), data.subarray(64 * MiB));
    });

    it('refuses what the server would drop in silence', async () => {
      const card = newCard();
      const client = await clientOf(card);
      await assert.rejects(client.write(1, 256 * MiB - 4, Buffer.alloc(8)), { code: 'OUT_OF_RANGE' });
      await assert.rejects(client.write(2, 0, Buffer.alloc(4)), { code: 'OUT_OF_RANGE' });
      await assert.rejects(client.write(1, 2, Buffer.alloc(4)), { code: 'INVALID' });
      assert.deepEqual(card.requests(COMMAND.write), []);
    });

    it('gives up on a silent server without killing it', async () => {
      const card = newCard();
      await card.start();
      card.fault('freeze');
      const impatient = await clientOf(card, { timeout: 50 });
      await assert.rejects(identify(impatient), { code: 'TIMEOUT', message: /server is silent/ });
      await impatient.close();
      await eventually(() => assert.equal(card.events('request').length, 1));
      card.thaw();
      assert.equal((await identify(await clientOf(card))).id, '10de:2bb3');
      assert.equal(card.events('started').length, 1);
    });

    it('says why the server did not start', async () => {
      const card = newCard();
      await assert.rejects(clientOf(card, { app: `${card.folder}/absent` }), /absent cannot be run.*did not start/);
      await assert.rejects(clientOf(card, { socket: `${card.folder}/${'x'.repeat(120)}` }), /path is too long/);
    });

    it('leaves lock files that any user can take next', () => {
      const card = newCard();
      lockCard(card.options).release();
      for (const name of ['nv', 'am']) assert.equal(statSync(`${card.folder}/${name}_usb4.lock`).mode & 0o777, 0o666);
    });
  });
});
