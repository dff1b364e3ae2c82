import assert from 'node:assert/strict';
import fc from 'fast-check';
import { CONTROL_FRAMES, Deframer, frame } from '../../../dist/core/rpc/framing.js';
import { FRAMES } from '../../../dist/services/clients/wire.js';

for (const [protocol, format] of Object.entries({ control: CONTROL_FRAMES, local: FRAMES })) {
  describe(`frames of the ${protocol} protocol`, () => {
    it('arrive whole however the stream is cut', () => {
      const bytes = fc.uint8Array(format.binary ? {} : { maxLength: 0 });
      const frames = fc.array(fc.tuple(fc.string({ unit: 'grapheme' }), bytes));
      fc.assert(
        fc.property(frames, fc.integer({ min: 1, max: 60 }), (sent, step) => {
          const stream = Buffer.concat(
            sent.map(([message, data]) => frame(format, message, format.binary ? data : undefined)),
          );
          const [deframer, received] = [new Deframer(format), []];
          for (let at = 0; at < stream.length; at += step)
            for (const { text, data } of deframer.push(stream.subarray(at, at + step)))
              received.push([JSON.parse(text), new Uint8Array(data)]);
          assert.deepEqual(received, sent);
        }),
      );
    });

    it('are refused by their header alone when too large', () => {
      assert.throws(() => [...new Deframer(format).push(Buffer.alloc(8, 0xff))], { code: 'LIMIT' });
    });
  });
}
