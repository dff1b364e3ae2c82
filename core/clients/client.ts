import { Socket } from 'node:net';
import { FarbufError } from '../errors.js';
import { FarbufNode } from '../node.js';
import { stayAwake } from '../polling.js';
import { deferred, ignore } from '../waiting.js';
import { DescriptorSocket } from './descriptors.js';
import { Requests } from './requests.js';
import { checkMetaNumbers, describeError, frame, FrameReader } from './wire.js';

/** A client that lets this much go unread is dropped. */
const LARGEST_BACKLOG = 512 << 20;
const READ_BYTES = 64 << 10;

interface Request {
  readonly id: number;
  readonly op: keyof Requests['handlers'];
  readonly forget?: readonly number[];
  readonly meta?: unknown;
}

/**
 * One process that uses this node. It has two lanes, and an answer goes back on its request's lane: events use the
 * first, so a thread that blocks on a copy can have the second to itself.
 */
export class Client {
  readonly requests: Requests;
  /** Settles once the client has gone and all that it held is back. */
  readonly ended: Promise<void>;
  private readonly lanes: [Socket, Socket];
  private readonly polls: boolean;

  /** Takes the descriptor of a connected Unix socket. */
  constructor(node: FarbufNode, socket: number) {
    this.polls = FarbufNode.polls(node);
    const descriptors = new DescriptorSocket(socket);
    const gone = deferred();
    const lanes: Socket[] = [];
    this.requests = new Requests(node, descriptors);
    this.ended = gone.promise.then(async () => {
      for (const lane of lanes) lane.destroy();
      await this.requests.end(true).catch(ignore);
      descriptors.close();
    });
    try {
      while (lanes.length < 2) lanes.push(this.listen(descriptors.openLane(), gone.resolve));
    } catch (error) {
      gone.resolve();
      throw error;
    }
    this.lanes = lanes as [Socket, Socket];
    const { name, url, address, memories } = node;
    this.send({ event: 'ready', name, url, address, memories });
  }

  send(event: object, data?: Uint8Array): void {
    this.write(this.lanes[0], frame(event, data));
  }

  drop(): Promise<void> {
    this.lanes[0].destroy();
    return this.ended;
  }

  private listen(fd: number, onClose: () => void): Socket {
    const reader = new FrameReader((request, data, text) => this.answer(lane, request as Request, data, text));
    const buffer = Buffer.allocUnsafe(READ_BYTES);
    const callback = (length: number) => {
      try {
        reader.push(Buffer.from(buffer.subarray(0, length)));
      } catch {
        lane.destroy();
      }
      return true;
    };
    // `onread` passes over the stream machinery. Node's types list it only for connect().
    const options = { fd, readable: true, writable: true, onread: { buffer, callback } };
    const lane: Socket = new Socket(options);
    return lane.on('error', ignore).on('close', onClose).resume();
  }

  private answer(lane: Socket, request: Request, data: Buffer, text: string): void {
    const { id, op, forget = [] } = request;
    if (!Number.isSafeInteger(id)) return void lane.destroy();
    const { handlers } = this.requests;
    const reply = (answer: object) => {
      this.write(lane, frame(answer));
      if (this.polls) stayAwake();
    };
    const fail = (error: unknown) => reply({ id, error: describeError(error) });
    try {
      for (const view of forget) this.requests.forget(view);
      if (!Object.hasOwn(handlers, op)) {
        throw new FarbufError('PROTOCOL', `this node has no operation "${op}"`, { fix: 'Upgrade farbuf' });
      }
      this.requests.checkOpen(op);
      if (request.meta !== undefined) checkMetaNumbers(text);
      Promise.resolve(handlers[op](request as never, data)).then((result) => reply({ id, result }), fail);
    } catch (error) {
      fail(error);
    }
  }

  private write(lane: Socket, bytes: Buffer): void {
    if (!lane.writable) return;
    if (lane.writableLength <= LARGEST_BACKLOG) return void lane.write(bytes);
    const reason = `the local node dropped this process, which left over ${LARGEST_BACKLOG >> 20} MiB of messages unread`;
    const error = new FarbufError('LIMIT', reason, {
      fix: 'Do not stop or block the process while peers notify it, and open a new node',
    });
    // The other lane has room. Older clients expect an id on every frame of the second lane.
    this.lanes.find((other) => other !== lane)?.write(frame({ event: 'dropped', id: 0, error: describeError(error) }));
    lane.destroy();
  }
}
