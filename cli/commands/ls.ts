import type { Command } from 'commander';
import { files, formatSize, safetensors, UsageError, type FarbufNode, type Listing } from '../../index.js';
import { collectGlob, defineCommand, parseUrlArgument, withNode, type CommonFlags } from '../command.js';
import { printFailure, printJson, printNote, printTable } from '../output.js';

interface Flags extends CommonFlags {
  tensors?: string[] | true;
  summarize?: boolean;
}

export function ls(program: Command): void {
  defineCommand(
    program,
    'ls',
    "list a node's shares, or a model's tensors",
    "farbuf ls far://spark\n  farbuf ls -s 'far://*'\n  farbuf ls far://spark/llama --tensors",
  )
    .argument('<url>', 'far://NODE or far://NODE/PREFIX; NODE may be A,B,C or *')
    .option('-s, --summarize', 'sum up each folder in one row')
    .option('--tensors [glob]', 'list the tensors of a safetensors file, index or folder', collectGlob)
    .action(async (url: string, flags: Flags) => {
      parseUrlArgument(url);
      if (flags.tensors && (files.namesManyNodes(url) || flags.summarize))
        throw new UsageError('--tensors lists one node, and cannot be used with --summarize');
      await withNode(flags, (node) => (flags.tensors ? listTensors : listShares)(node, url, flags));
    });
}

async function listShares(node: FarbufNode, url: string, { json, summarize }: Flags): Promise<void> {
  const many = files.namesManyNodes(url);
  const rows: ((Listing | files.FolderSum) & { node?: string })[] = [];
  for (const answer of await files.list(node, url)) {
    if (answer.error) {
      if (!many) throw answer.error;
      printFailure(answer.node, answer.error);
      continue;
    }
    for (const { name, unreadable } of answer.result) if (unreadable) printNote(`"${name}" ${unreadable}.`);
    for (const row of summarize ? files.sumByFolder(url, answer.result) : answer.result)
      rows.push(many ? { node: answer.node, ...row } : row);
  }
  if (json) return printJson(rows);
  if (rows.length === 0) return process.exitCode ? undefined : printNote('Nothing is shared there.');
  const head = summarize ? ['name', 'size', 'files', 'memory'] : ['name', 'size', 'memory', 'access'];
  const first = (text = '') => (many ? [text] : []);
  printTable(
    [[...first('node'), ...head], ...rows.map((row) => [...first(row.node), ...cellsOf(row)])],
    (summarize ? [1, 2] : [1]).map((column) => column + first().length),
  );
  if (safetensors.isFile(url) || safetensors.isIndex(url)) printNote('Add --tensors to list its tensors.');
}

function cellsOf(row: Listing | files.FolderSum): string[] {
  if ('files' in row) return [row.name, formatSize(row.size), String(row.files), row.memories.join(', ')];
  const { name, size, memory, access, incomplete, unreadable } = row;
  return [name, unreadable ? 'unreadable' : incomplete ? 'incomplete' : formatSize(size), memory, access];
}

async function listTensors(node: FarbufNode, url: string, { json, tensors: given }: Flags): Promise<void> {
  let tensors = [...(await node.tensors(url))];
  if (Array.isArray(given)) {
    const globs = new safetensors.TensorGlobs(given);
    tensors = globs.pick(tensors);
    globs.checkAllMatched(url);
  }
  const facts = tensors.map(({ name, dtype, shape, size, memory, url: shareUrl, offset }) => {
    return { name, dtype, shape, size, memory, url: shareUrl, offset };
  });
  if (json) return printJson(facts);
  const rows = facts.map((it) => [it.name, it.dtype, `[${it.shape.join(', ')}]`, formatSize(it.size), it.memory]);
  printTable([['tensor', 'dtype', 'shape', 'size', 'memory'], ...rows], [3]);
}
