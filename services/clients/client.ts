import { Socket } from 'node:net';
import {
  deferred,
  Deframer,
  encodeError,
  FarbufError,
  frame,
  ignore,
  polls,
  stayAwake,
  type ServiceContext,
} from '../../core/index.js';
import type { FarbufNode } from '../node.js';
import { DescriptorSocket } from './descriptors.js';
import { Requests } from './requests.js';
import { checkMetaNumbers, FRAMES, REVISION } from './wire.js';

/** A client is disconnected when it has more than this many bytes of unread messages. */
const LARGEST_BACKLOG = 512 << 20;
const READ_BYTES = 64 << 10;

interface Request {
  readonly id: number;
  readonly op: string;
  readonly forget?: readonly number[];
  readonly meta?: unknown;
}

/**
 * The node's connection to one client. It has two sockets, called lanes. A request is answered on the lane it came by.
 * Events use only the first lane, so a client thread that waits for a copy can have the second to itself.
 */
export class Client {
  readonly requests: Requests;
  /** Settles once the client has gone and its regions, shares and drafts are released. */
  readonly ended: Promise<void>;
  private readonly lanes: Socket[] = [];
  private readonly polls: boolean;

  /** `socket` is the descriptor of a connected Unix socket. This object owns it from now on, and closes it. */
  constructor(ctx: ServiceContext, socket: number, sameProcess: boolean) {
    this.polls = polls(ctx.settings);
    const descriptors = new DescriptorSocket(socket);
    const gone = deferred();
    this.requests = new Requests(ctx, descriptors, sameProcess, (event) => this.send(event));
    // We cannot detect the client's exit while we hold duplicates of its sockets. We close the duplicates when the
    // client's first request arrives, or when this timer fires.
    const silence = setTimeout(() => descriptors.letGoOfLanes(), ctx.settings.timeouts.connect).unref();
    this.ended = gone.promise.then(async () => {
      clearTimeout(silence);
      for (const lane of this.lanes) lane.destroy();
      await this.requests.end(true).catch(ignore);
      descriptors.close();
    });
    try {
      while (this.lanes.length < 2) this.lanes.push(this.listen(descriptors, gone.resolve));
    } catch (error) {
      gone.resolve();
      throw error;
    }
    const { name, url, address, memories, transports, plugins, metricsAddress } = ctx.node as FarbufNode;
    const direct = this.requests.views.direct?.table.toString();
    this.send({
      event: 'ready',
      revision: REVISION,
      name,
      url,
      address,
      memories,
      transports,
      plugins,
      metricsAddress,
      direct,
      compress: ctx.settings.compress,
      listenIsSet: ctx.settings.listen !== undefined,
    });
  }

  send(event: object, data?: Uint8Array): void {
    this.write(this.lanes[0]!, frame(FRAMES, event, data));
  }

  drop(): Promise<void> {
    this.lanes[0]!.destroy();
    return this.ended;
  }

  private listen(descriptors: DescriptorSocket, onClose: () => void): Socket {
    const fd = descriptors.openLane();
    const reader = new Deframer(FRAMES);
    const buffer = Buffer.allocUnsafe(READ_BYTES);
    const callback = (length: number) => {
      descriptors.letGoOfLanes();
      try {
        for (const { text, data } of reader.push(Buffer.from(buffer.subarray(0, length))))
          this.answer(lane, JSON.parse(text) as Request, data, text);
      } catch {
        lane.destroy();
      }
      return true;
    };
    // `onread` avoids the overhead of Node's streams. It works here, though Node's types list it only for connect().
    const options = { fd, readable: true, writable: true, onread: { buffer, callback } };
    const lane: Socket = new Socket(options);
    return lane.on('error', ignore).on('close', onClose).resume();
  }

  private answer(lane: Socket, request: Request, data: Buffer, text: string): void {
    const { id, forget = [] } = request;
    if (!Number.isSafeInteger(id)) return void lane.destroy();
    const reply = (answer: object) => {
      this.write(lane, frame(FRAMES, answer));
      if (this.polls) stayAwake();
    };
    const fail = (error: unknown) => reply({ id, error: encodeError(error, 'INVALID') });
    try {
      for (const view of forget) this.requests.forget(view);
      if (request.meta !== undefined) checkMetaNumbers(text);
      Promise.resolve(this.requests.run(request, data)).then((result) => reply({ id, result }), fail);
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
    // Send the error on the other lane, which is not full. The dummy `id` is for older clients. They expect an id in
    // every message on the second lane, since it normally carries only answers.
    this.lanes
      .find((other) => other !== lane)
      ?.write(frame(FRAMES, { event: 'dropped', id: 0, error: encodeError(error, 'LIMIT') }));
    lane.destroy();
  }
}
