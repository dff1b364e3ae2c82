// Gives an example a `node`, and a small model at far://spark/llama.
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { open as openNode } from 'farbuf';

{
  const bytes = 2048 * 16 * 2;
  const tensors = { 'model.embed_tokens.weight': { dtype: 'BF16', shape: [2048, 16], data_offsets: [0, bytes] } };
  const [length, header] = [Buffer.alloc(8), Buffer.from(JSON.stringify(tensors))];
  length.writeUInt32LE(header.length);
  writeFileSync('model.safetensors', Buffer.concat([length, header, Buffer.alloc(bytes, 1)]));
  execFileSync('farbuf', ['cp', 'model.safetensors', 'far://spark/llama/model.safetensors']);
}

// oxlint-disable-next-line no-unused-vars
const node = await openNode();
