// Reads and validates each source of settings (a "layer"), and orders the layers by precedence.
import { hostname } from 'node:os';
import { dirname, join } from 'node:path';
import { FarbufError } from '../errors.js';
import { parseAddress } from './address.js';
import { resolvePath, userFolder, workingFolder } from './folders.js';
import { findRcFile, readRcFile, type RcFile } from './rc-file.js';
import {
  check,
  fileSchema,
  optionsSchema,
  variableFor,
  VARIABLES,
  type FileValues,
  type OptionValues,
} from './schema.js';
import type { Target } from './settings.js';
import { isOff, shown } from './values.js';

export interface Layer {
  readonly values: OptionValues;
  /** The folder that relative paths start from. Undefined if the working folder has been deleted. */
  readonly base: string | undefined;
  readonly inFile?: boolean;
  /** Describes where the setting at `path` came from, such as a variable's name or the rc file's path. */
  source(path: readonly string[]): string;
}

export interface Layers {
  /** The layers, highest precedence first. The last layer has the defaults. */
  readonly layers: readonly Layer[];
  readonly file?: string;
  readonly target?: Target;
  readonly targets: readonly Target[];
}

export async function readLayers(options: unknown): Promise<Layers> {
  const given = [optionsLayer(options), variablesLayer()];
  const first = <Name extends 'config' | 'target'>(name: Name) =>
    given.map(({ values }) => values[name]).find((value) => value !== undefined);

  const config = first('config');
  const rc =
    config === false ? undefined : await (config ? readRcFile(resolvePath(config, workingFolder())) : findRcFile());
  const content = rc ? checkFile(rc) : {};
  const targets = rc ? targetsIn(rc.path, content) : [];
  const target = chooseTarget(targets, first('target'), rc?.path);

  const layers = [...given];
  if (rc) {
    const inFile = { base: dirname(rc.path), inFile: true };
    const own = target && content.targets![target.name]!;
    if (own) layers.push({ ...inFile, values: own, source: () => `${rc.path}: targets.${target.name}` });
    layers.push({ ...inFile, values: content, source: () => rc.path });
  }
  return { layers: [...layers, defaultsLayer()], file: rc?.path, target, targets };
}

function defaultsLayer(): Layer {
  const values: OptionValues = {
    keyFile: join(userFolder(), 'key'),
    memory: 'host',
    encrypt: false,
    compress: 'auto',
    timeouts: { connect: 10_000, stall: 30_000, peer: 15_000, fence: 2000, idle: 600_000, drain: 30_000 },
    etcd: { lease: 10_000 },
    log: 'warn',
    logFormat: 'text',
  };
  return { values, base: workingFolder(), source: () => 'default' };
}

function optionsLayer(options: unknown): Layer {
  const values = check(optionsSchema, options, (path) => (path.length > 0 ? `option ${dotted(path)}` : 'options'));
  return { values, base: workingFolder(), source: () => 'option' };
}

function variablesLayer(): Layer {
  const input: Record<string, unknown> = {};
  for (const [variable, [name = '', inner]] of VARIABLES) {
    const text = process.env[variable]?.trim();
    if (!text) continue;
    if (inner) input[name] = { ...(input[name] as object), [inner]: text };
    else if (name === 'plugins' || name === 'advertise') input[name] = text.split(',').filter((item) => item.trim());
    else input[name] = name === 'config' && isOff(text) ? false : text;
  }
  return { values: check(optionsSchema, input, variableFor), base: workingFolder(), source: variableFor };
}

function checkFile({ path, content }: RcFile): FileValues {
  // Check the version first, or a newer format's keys would be reported as typos.
  const version = isMap(content) ? Number(content.version) : NaN;
  if (version > 1)
    throw new FarbufError('CONFIG', `${path}: it has version ${version}, and this farbuf reads version 1`, {
      fix: 'Upgrade farbuf',
    });
  return check(fileSchema, withoutBlanks(content), (keys) => (keys.length > 0 ? `${path}: ${dotted(keys)}` : path));
}

/** Drops keys with a blank value, such as a section whose lines are all commented out. Blank targets are kept. */
function withoutBlanks(content: unknown, path: readonly string[] = []): unknown {
  const isTargets = path.length === 1 && path[0] === 'targets';
  const isPlugins = path.at(-1) === 'plugins' && !(path.length === 2 && path[0] === 'targets');
  if (!isMap(content) || path.length > 3 || isPlugins) return content;
  const entries = Object.entries(content)
    .map(([key, value]) => [key, isTargets ? (value ?? {}) : value] as const)
    .filter(([, value]) => value !== null && value !== undefined);
  return Object.fromEntries(entries.map(([key, value]) => [key, withoutBlanks(value, [...path, key])]));
}

function isMap(value: unknown): value is Record<string, unknown> {
  return Object.prototype.toString.call(value) === '[object Object]';
}

function dotted(path: readonly PropertyKey[]): string {
  const step = (key: PropertyKey) => (typeof key === 'string' && /^[\w$-]+$/.test(key) ? `.${key}` : `[${shown(key)}]`);
  return path.map(step).join('').replace(/^\./, '');
}

const plainName = (name: string) => name.toLowerCase().replace(/\.local\.?$/, '');

function targetsIn(file: string, { targets = {} }: FileValues): Target[] {
  const seen = new Map<string, string>();
  return Object.entries(targets).map(([name, { address = [], port }]) => {
    const refuse = (why: string) => new FarbufError('CONFIG', `${file}: ${dotted(['targets', name])}: ${why}`);
    const twin = seen.get(plainName(name));
    if (twin) throw refuse(`it has the same name as "${twin}", since case and ".local" are ignored`);
    seen.set(plainName(name), name);
    if (port !== undefined && address.length === 0) throw refuse('it has a port but no address');
    return { name, addresses: address.map((text) => parseAddress(text, port)) };
  });
}

function chooseTarget(targets: readonly Target[], wanted: string | undefined, file?: string): Target | undefined {
  const called = (name: string) => targets.find((target) => plainName(target.name) === plainName(name));
  if (wanted === undefined) return called(hostname()) ?? called(hostname().split('.')[0]!);
  const target = called(wanted);
  if (target) return target;
  const names = targets.map(({ name }) => name).join(', ');
  const why = !file ? 'no rc file was read' : names ? `${file} has these targets: ${names}` : `${file} has no targets`;
  throw new FarbufError('CONFIG', `there is no target ${shown(wanted)}: ${why}`);
}
