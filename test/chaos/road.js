import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/** A loopback proxy to a node. It calls `destination()` for each connection, since a restart changes the address. */
export class Road {
  /** The open connections. Each has `reset()`, and `hold()`, which pauses it and returns a function that resumes it. */
  connections = new Set();
  delayMs = 0;
  #partitions = new Set();

  static async to(destination) {
    const road = new Road();
    road.server = createServer({ noDelay: true }, (client) => road.#carry(client, destination()));
    await once(road.server.listen(0, '127.0.0.1'), 'listening');
    road.url = `far://127.0.0.1:${road.server.address().port}`;
    return road;
  }

  /** Pauses every connection, including new ones. Returns a function that resumes them. */
  partition() {
    const releases = [...this.connections].map(({ hold }) => hold());
    this.#partitions.add(releases);
    return () => this.#partitions.delete(releases) && releases.forEach((release) => release());
  }

  close() {
    this.server.close();
    for (const { reset } of this.connections) reset();
  }

  #carry(client, address) {
    if (!address) return client.destroy();
    const ends = [client, connect({ host: '127.0.0.1', port: Number(address.split(':')[1]), noDelay: true })];
    let holds = 0;
    const hold = () => {
      if (holds++ === 0) for (const end of ends) end.pause();
      return () => --holds === 0 && ends.forEach((end) => end.resume());
    };
    const reset = () =>
      ends.forEach((end) => (end.connecting || end.writableEnded ? end.destroy() : end.resetAndDestroy()));
    const connection = { hold, reset };
    ends.forEach((end, index) => {
      const other = ends[1 - index];
      end.on('error', () => other.destroy());
      end.on('close', () => this.connections.delete(connection) && other.destroySoon());
      end.on('data', (chunk) => {
        if (other.writable) other.write(chunk);
        if (this.delayMs) setTimeout(hold(), this.delayMs);
      });
    });
    this.connections.add(connection);
    for (const releases of this.#partitions) releases.push(hold());
  }
}
