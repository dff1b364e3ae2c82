// The content that a copy sends: a whole file or share, or a new safetensors file made of parts of others.
import { readdir } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { FarbufError, totalSize, type Json } from '../../core/index.js';
import * as safetensors from '../models/safetensors.js';
import { sliceOf, type Part, type Reader } from '../chunks.js';
import { onFile } from './file-errors.js';
import { openInput, type InputFile } from './input-file.js';
import type { Job } from './job.js';
import { isFar, isLocalFolder } from './places.js';

export type Input = InputFile | safetensors.SharedFile;

export interface Source {
  readonly size: number;
  readonly meta?: Json;
  readonly parts: readonly Part[];
  /** The local files that `parts` read from. */
  readonly files: readonly InputFile[];
}

export async function openAny(job: Job, place: string): Promise<Input> {
  const { node, signal, transport } = job;
  return isFar(place) ? safetensors.openShared(node, place, { signal, transport }) : openLocal(job, place);
}

async function openLocal({ inputs, signal }: Job, path: string): Promise<InputFile> {
  const file = await openInput(path, signal);
  inputs.push(file);
  return file;
}

export const bytesOf = (input: Input): Part => ('remote' in input ? input.remote : input);

export function whole(input: Input, meta = 'remote' in input ? input.meta : undefined): Source {
  return { size: input.size, meta, parts: [bytesOf(input)], files: 'remote' in input ? [] : [input] };
}

export function literal(bytes: Uint8Array): Source {
  const read = async (into: Uint8Array, position: number) => into.set(bytes.subarray(position, position + into.length));
  return { size: bytes.length, parts: [{ size: bytes.length, read }], files: [] };
}

/** Returns the `meta` for an uploaded safetensors file. A malformed file gets no `meta`, but is still copied. */
export async function metaOfUpload(
  job: Job,
  input: Reader,
  source: string,
  destination: string,
): Promise<Json | undefined> {
  if (isFar(source) || !isFar(destination) || ![source, destination].some(safetensors.isFile)) return undefined;
  try {
    return safetensors.metaFor(await safetensors.readHeader(input, source));
  } catch (error) {
    if (!(error instanceof FarbufError) || !['INVALID', 'LIMIT'].includes(error.code)) throw error;
    job.onNote?.(`${error.reason}. It is copied as plain bytes.`);
    return undefined;
  }
}

/** Reads the headers of a model's shards. `place` is a safetensors file, an index or a folder. */
export async function readModel(job: Job, place: string): Promise<safetensors.Shard<Input>[]> {
  const { node, signal, transport } = job;
  if (isFar(place)) return safetensors.readSharedSet(node, place, { signal, transport });
  const [label, entry] = (await isLocalFolder(place)) ? [place] : [dirname(place), basename(place)];
  const names = () => onFile('read', label, () => readdir(label));
  return safetensors.readSet({ label, names, open: (name) => openLocal(job, join(label, name)) }, entry);
}

/** Builds a single safetensors file from these shards' tensors. */
export function packed(shards: readonly (safetensors.Header & { file: Input })[]): Source {
  // Tensors whose byte size is a multiple of 8 go first, then multiples of 4, then of 2. That keeps every dtype
  // aligned.
  const alignment = (size: number) => [8, 4, 2].find((it) => size % it === 0) ?? 1;
  const tensors = shards
    .flatMap(({ file, tensors: own }) => own.map((tensor) => ({ ...tensor, from: bytesOf(file) })))
    .sort((a, b) => alignment(b.size) - alignment(a.size));
  const { bytes, header } = safetensors.writeHeader({ tensors, metadata: shards[0]?.metadata });
  const ranges: { from: Part; offset: number; size: number }[] = [];
  for (const { from, offset, size } of tensors) {
    const last = ranges.at(-1);
    if (last?.from === from && last.offset + last.size === offset) last.size += size;
    else ranges.push({ from, offset, size });
  }
  const parts = [...literal(bytes).parts, ...ranges.map(({ from, offset, size }) => sliceOf(from, offset, size))];
  return {
    size: totalSize(parts),
    meta: safetensors.metaFor(header),
    parts,
    files: shards.flatMap(({ file }) => whole(file).files),
  };
}

/** Closes a source's files, so that a folder of any size needs few descriptors. A later read reopens its file. */
export async function suspend({ files }: Source): Promise<void> {
  for (const file of files) await file.suspend();
}
