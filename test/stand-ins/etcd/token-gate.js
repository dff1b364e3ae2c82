import { once } from 'node:events';
import { connect, createServer } from 'node:http2';

const EXPIRED = { 'grpc-status': '16', 'grpc-message': 'etcdserver: invalid auth token' };

/** A proxy in front of a real etcd. Like etcd 3.4.42+, it rejects expired tokens on every call and lease renewal. */
export class TokenGate {
  /** The gRPC method of each forwarded call, and "renewal" for each forwarded keep-alive message. */
  passed = [];
  #seen = new Set();
  #expired = new Set();

  static async before(address) {
    const gate = new TokenGate();
    gate.etcd = connect(`http://${address}`).on('error', () => {});
    gate.server = createServer().on('stream', (stream, headers) => gate.#carry(stream, headers));
    await once(gate.server.listen(0, '127.0.0.1'), 'listening');
    gate.url = `etcd://127.0.0.1:${gate.server.address().port}`;
    return gate;
  }

  expireTokens() {
    this.#expired = new Set(this.#seen);
  }

  close() {
    this.server.close();
    this.etcd.destroy();
  }

  #carry(client, headers) {
    const { token, ':path': path } = headers;
    const method = path.split('/').at(-1);
    if (token) this.#seen.add(token);
    let trailers;
    const finish = (given) => {
      trailers ??= { 'grpc-status': given['grpc-status'], 'grpc-message': given['grpc-message'] };
      client.end();
    };
    client.on('error', () => {}).on('wantTrailers', () => client.sendTrailers(trailers));
    client.respond({ 'content-type': 'application/grpc' }, { waitForTrailers: true });
    if (this.#expired.has(token)) return finish(EXPIRED);

    this.passed.push(method);
    const etcd = this.etcd.request(headers).on('error', () => {});
    let status;
    for (const event of ['response', 'trailers']) etcd.on(event, (given) => (status = given));
    etcd.on('data', (bytes) => client.writable && client.write(bytes)).on('end', () => finish(status ?? {}));
    client.on('end', () => etcd.end()).on('close', () => etcd.close());
    client.on('data', (bytes) => {
      if (method === 'LeaseKeepAlive') {
        if (this.#expired.has(token)) return finish(EXPIRED);
        this.passed.push('renewal');
      }
      etcd.write(bytes);
    });
  }
}
