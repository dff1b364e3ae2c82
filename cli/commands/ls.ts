import type { Command } from 'commander';
import { formatSize, safetensors, type FarbufNode } from '../../index.js';
import { collectGlob, defineCommand, farUrl, withNode, type CommonFlags } from '../command.js';
import { printJson, printNote, printTable } from '../output.js';

interface Flags extends CommonFlags {
  tensors?: string[] | true;
}

export function ls(program: Command): void {
  defineCommand(
    program,
    'ls',
    "list a node's shares, or a model's tensors",
    'farbuf ls far://spark\n  farbuf ls far://spark/llama --tensors',
  )
    .argument('<url>', 'far://NODE, or far://NODE/PREFIX')
    .option('--tensors [glob]', 'list the tensors of a safetensors file, index or folder', collectGlob)
    .action(async (url: string, flags: Flags) => {
      farUrl(url);
      await withNode(flags, (node) => (flags.tensors ? listTensors : listShares)(node, url, flags));
    });
}

async function listShares(node: FarbufNode, url: string, { json }: Flags): Promise<void> {
  const shares = await node.list(url);
  for (const { name, unreadable } of shares) if (unreadable) printNote(`"${name}" ${unreadable}.`);
  if (json) return printJson(shares);
  if (shares.length === 0) return printNote('Nothing is shared there.');
  const rows = shares.map(({ name, size, memory, access, incomplete, unreadable }) => [
    name,
    unreadable ? 'unreadable' : incomplete ? 'incomplete' : formatSize(size),
    memory,
    access,
  ]);
  printTable([['name', 'size', 'memory', 'access'], ...rows], [1]);
  if (safetensors.isFile(url) || safetensors.isIndex(url)) printNote('Add --tensors to list its tensors.');
}

async function listTensors(node: FarbufNode, url: string, { json, tensors: given }: Flags): Promise<void> {
  let tensors = [...(await node.tensors(url))];
  if (Array.isArray(given)) {
    const globs = new safetensors.TensorGlobs(given);
    tensors = globs.pick(tensors);
    globs.checkAllMatched(url);
  }
  if (json)
    return printJson(
      tensors.map(({ name, dtype, shape, size, memory, url: home, offset }) => ({
        name,
        dtype,
        shape,
        size,
        memory,
        url: home,
        offset,
      })),
    );
  const rows = tensors.map(({ name, dtype, shape, size, memory }) => [
    name,
    dtype,
    `[${shape.join(', ')}]`,
    formatSize(size),
    memory,
  ]);
  printTable([['tensor', 'dtype', 'shape', 'size', 'memory'], ...rows], [3]);
}
