// Preloaded into an example's Node processes, so that they connect only to the example's own servers, on loopback.
const { existsSync, readFileSync, writeFileSync } = require('node:fs');
const { Server, Socket } = require('node:net');
const { join } = require('node:path');

const HOST = '127.0.0.1';
/**
 * Returns the path of a file that holds a server's real port. Each server writes two such files, named after its
 * requested port and its real port. The file `elsewhere` is for the server that plays every remote host.
 */
const record = (name) => join(process.env.EXAMPLE_PORTS, String(name));

const { listen } = Server.prototype;
Server.prototype.listen = function (first, ...rest) {
  if (first?.path || (typeof first === 'string' && Number.isNaN(Number(first))))
    return listen.call(this, first, ...rest);
  this.prependOnceListener('listening', () => {
    const { port } = this.address();
    for (const name of [first?.port ?? first, port]) writeFileSync(record(name), String(port));
  });
  return listen.call(this, { host: HOST, port: 0 }, ...rest.filter((it) => typeof it === 'function'));
};

const { connect } = Socket.prototype;
Socket.prototype.connect = function (...args) {
  const options = [args[0]].flat()[0];
  if (options.path) return connect.apply(this, args);
  const name = /^(127\.|::1$|localhost$)/.test(options.host ?? HOST) ? options.port : 'elsewhere';
  if (!existsSync(record(name))) return this.destroy(new Error('no example has started a server there'));
  Object.assign(options, { host: HOST, port: Number(readFileSync(record(name), 'utf8')) });
  return connect.apply(this, args);
};
