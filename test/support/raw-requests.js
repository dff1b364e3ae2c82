import { Deframer, frame } from '../../dist/core/rpc/framing.js';

/**
 * Sends unvalidated requests on a socket whose frames have this `format`. `ask` resolves with the whole answer, or
 * with undefined once the node closes the socket. The node's own calls, events and progress messages are ignored.
 */
export function rawRequests(socket, format) {
  const [deframer, waiting] = [new Deframer(format), new Map()];
  const closed = new Promise((resolve) => socket.on('close', () => resolve()));
  socket.on('data', (chunk) => {
    for (const { text } of deframer.push(chunk)) {
      const message = JSON.parse(text);
      if (!message.call && !message.event && !message.working) waiting.get(message.id)?.(message);
    }
  });
  function ask(request, data) {
    socket.write(frame(format, request, data));
    return Promise.race([new Promise((resolve) => waiting.set(request.id, resolve)), closed]);
  }
  return { ask, closed };
}
