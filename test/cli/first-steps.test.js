// What a new user is told when an address, a name or a port is wrong.
import assert from 'node:assert/strict';
import dns from 'node:dns';
import { once } from 'node:events';
import sinon from 'sinon';
import { KEY, useNodes } from '../support/peers.js';
import { useServers } from '../support/servers.js';
import { named, useDoctor } from './doctor-support.js';

describe('first steps', () => {
  const { cli, doctor, start } = useDoctor();
  const nodes = useNodes();
  const env = { FARBUF_KEY: KEY, FARBUF_PLUGINS: 'host' };
  const listen = useServers();
  const serve = async (accept) => (await listen((socket) => accept(socket.on('error', () => {}).resume()))).address;
  afterEach(() => sinon.restore());

  const answerAfter = (ending, answer) => (socket) => {
    let heard = '';
    socket.on('data', (part) => (heard += part).includes(ending) && socket.write(answer));
  };

  // The first three servers keep the connection open, so the node must recognise them by their reply alone.
  for (const [kind, accept] of Object.entries({
    'waits for HTTP headers': answerAfter('\r\n\r\n', 'HTTP/1.1 400 Bad Request\r\n\r\n'),
    'waits for a line': answerAfter('\n', 'ERROR\r\n'),
    'speaks first, and briefly': (socket) => socket.write('SSH-2.0-OpenSSH_9.2\r\n'),
    'begins like farbuf and hangs up': (socket) => socket.end('FA'),
  })) {
    it(`says that a server which ${kind} is not farbuf`, async () => {
      const listing = (await nodes.node()).list(`far://${await serve(accept)}`);
      await assert.rejects(listing, { code: 'PROTOCOL', reason: /is not farbuf/ });
    });
  }

  it('gives a fix for a server that stays silent', async () => {
    const listing = (await nodes.node({ timeouts: { connect: 50 } })).list(`far://${await serve(() => {})}`);
    await assert.rejects(listing, { code: 'TIMEOUT', fix: /firewall/ });
  });

  for (const [code, fix] of [
    ['ENOTFOUND', /spelling/],
    ['EAI_AGAIN', /DNS/],
  ]) {
    it(`blames the host name for ${code}`, async () => {
      const node = await nodes.node({ config: cli.write('rc.yaml', 'targets: { a: { address: spark.invalid } }') });
      const failure = Object.assign(new Error(`getaddrinfo ${code}`), { code, syscall: 'getaddrinfo' });
      sinon.stub(dns, 'lookup').callsFake((...args) => process.nextTick(args.at(-1), failure));
      for (const url of ['far://a', 'far://spark.invalid:7400'])
        await assert.rejects(node.list(url), { reason: /host name "spark.invalid" does not resolve/, fix });
      await assert.rejects(nodes.node({ listen: 'spark.invalid:7400' }), { fix: /Use an IP address/ });
    });
  }

  it('keeps the port that peers expect when it tells how to leave loopback', async () => {
    cli.write('.farbufrc', 'targets: { a: { address: "127.0.0.1:27401" }, b: { address: "b.invalid:27402" } }');
    const adviceFor = async (target) => {
      const server = cli.start(['serve', '--target', target, '--listen', '127.0.0.1:0'], {
        env: { ...env, XDG_RUNTIME_DIR: cli.folder, FARBUF_SOCKET: `${target}.sock` },
      });
      await once(server.stderr, 'data');
      server.kill('SIGINT');
      return (await server.result).stderr;
    };
    const [a, b] = await Promise.all(['a', 'b'].map(adviceFor));
    assert.match(a, /give the target a an address that they can reach, in .*\.farbufrc/);
    assert.match(b, /--listen 0\.0\.0\.0:27402/);
  });

  it("has doctor tell its target's running node from others that hold the port", async () => {
    const { address, metricsAddress } = await nodes.node({ serve: true, name: 'a', metrics: '127.0.0.1:0' });
    const web = await serve(answerAfter('\n', 'HTTP/1.1 400 Bad Request\r\n\r\n'));
    const targets = { a: { address, metrics: metricsAddress }, b: { address }, c: { address: web } };
    cli.write('.farbufrc', JSON.stringify({ targets }));
    const portOf = async (target) =>
      named((await doctor(['--target', target, `far://${web}`], { ...env, FARBUF_LISTEN: '' })).checks, 'Port');
    const [a, b, c] = await Promise.all(['a', 'b', 'c'].map(portOf));
    assert.deepEqual(a, { name: 'Port', status: 'ok', evidence: `a is running, and answers on ${address}` });
    assert.match(`${b.status}: ${b.evidence}`, /^warning: .*the node a, not b/);
    assert.match(`${c.status}: ${c.evidence}`, /^warning: .*is not farbuf/);
  });

  it('has doctor end with what failed, and its fix', async () => {
    const { url } = await nodes.node({ key: 'cd'.repeat(32) });
    const { stdout } = await start([url], env).result;
    assert.match(stdout, /\nWhat failed\n +failure +Peer .*same cluster key\n +Fix: .*\n$/);
  });
});
