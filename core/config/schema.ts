// Every setting is declared here once, for the rc file, FARBUF_* variables, options and the JSON Schema.
import * as z from 'zod';
import type { Plugin } from '../contracts/plugin.js';
import { FarbufError } from '../errors.js';
import { keyIn } from './key-file.js';
import { NODE_NAME } from './settings.js';
import * as is from './values.js';

const isPlugin = (value: unknown) => typeof (value as Plugin | undefined)?.setup === 'function';
const pluginObject = z.custom<Plugin>(isPlugin).meta({ not: {}, description: 'A plugin object, in code only.' });
const pluginName = is.text("a plugin's name, package or path");
const pluginUse = z.union([pluginName, pluginObject], { error: "expected a plugin's name, package or path" });
const pluginEntry = is
  .section({
    use: pluginUse,
    options: z.unknown().describe("The plugin's own options."),
    optional: is.boolean().describe('Carry on without the plugin if it cannot run here.'),
  })
  .extend({ use: pluginUse });
const plugin = z.union([pluginObject, pluginName, pluginEntry], {
  error: "expected a plugin's name, package or path, or { use, options, optional }",
});

/** The settings that can be given anywhere: at the rc file's top level, in a target, as variables or as options. */
const common = {
  listen: is.addressOrFalse().describe('Where a node that listens binds: HOST, HOST:PORT, or false for nowhere.'),
  keyFile: is.text('a path').describe("The file that holds the cluster's key. It is made on first use."),
  directory: is
    .directoryOrFalse()
    .describe('Where nodes find each other: etcd://HOST:PORT,HOST:PORT/PREFIX, etcds:// for TLS, or false.'),
  etcd: is
    .section({
      caFile: is.text('a path').describe("The authority that signed etcd's certificate."),
      certFile: is.text('a path').describe("This node's client certificate."),
      keyFile: is.text('a path').describe("That certificate's private key."),
      user: is.text("a user's name").describe('The etcd user to log in as.'),
      passwordFile: is.text('a path').describe("The file that holds that user's password."),
      lease: is.duration().describe('How long an entry outlives its node. By default, 10s.'),
    })
    .describe('How to reach the directory.'),
  name: is
    .text('up to 63 letters, digits, ".", "_" and "-"', NODE_NAME)
    .describe('The name of a node that serves and is no target. With a directory, the host name by default.'),
  advertise: is
    .oneOrMany(is.address(), 'an address or a list of them')
    .describe('The addresses to enter in the directory, the best first. By default, those that the node listens on.'),
  memory: is
    .text('a kind of memory such as host or cuda:0', /^[^\s,]+$/)
    .describe('The kind of memory to allocate when none is named, such as host or cuda:0.'),
  store: is.text('a path').describe('A folder whose files peers can read, and that holds the kind of memory "disk".'),
  plugins: is
    .oneOrMany(plugin, 'a list of plugins')
    .describe('The plugins to load besides host. By default, every built-in plugin that the machine can run.'),
  limits: is
    .section({
      memory: is.size().describe('The most that peers may allocate here. By default, 80% of each device.'),
    })
    .describe('What peers may use.'),
  streams: is
    .integer(1, 64)
    .describe('Connections to each peer on stream transports, 1 to 64. By default, by the number of cores.'),
  poll: is
    .boolean()
    .describe('Poll for 250 µs after activity, which speeds up small copies. By default, with more than four cores.'),
  encrypt: is.boolean().describe('Refuse every network path that does not encrypt the payload.'),
  compress: is
    .autoOrBoolean()
    .describe('Compress floating-point data on the wire. With auto, only while that is faster.'),
  timeouts: is
    .section({
      connect: is.duration().describe('To connect to a peer, or to open a link.'),
      stall: is.duration().describe('Without progress, before an operation fails.'),
      peer: is.duration().describe('Without a heartbeat, before a peer is lost.'),
      fence: is.duration().describe('To wait for proof that no further byte will land.'),
      idle: is.duration().describe('Without use, before a link is closed.'),
      drain: is.duration().describe('For copies to finish after SIGTERM.'),
    })
    .describe('Milliseconds, or a time with a unit: 500ms, 30s, 2m.'),
  log: is
    .choice(['debug', 'info', 'warn', 'error', 'silent'])
    .describe('The least severe messages to write to stderr.'),
  logFormat: is.choice(['text', 'json']).describe('With json, each line of the log is one object.'),
  metrics: is
    .metricsAddress()
    .describe('Serve Prometheus metrics: true for 127.0.0.1:9474, a PORT on loopback, or HOST:PORT.'),
};

const target = is.section({
  address: is
    .oneOrMany(is.address(), 'an address or a list of them')
    .describe('Where peers reach this node: HOST, HOST:PORT or a list.'),
  port: is.integer(1, 65535).describe('The port of addresses that name none. By default, 7400.'),
  ...common,
});

const targetName = z.string().regex(NODE_NAME);

export const fileSchema = is.section({
  $schema: z.string().describe('For editors.'),
  version: is.integer(1, 1).describe("The version of this file's format: 1."),
  ...common,
  targets: z
    .record(targetName, target, {
      error: ({ code }) =>
        code === 'invalid_key'
          ? 'a target\'s name is up to 63 letters, digits, ".", "_" and "-", and starts with a letter or digit'
          : 'expected a map from each name to its settings',
    })
    .describe("The cluster's nodes, by name. A process takes the settings of its own, and the others are its peers."),
});

export const optionsSchema = is.section({
  config: z
    .union([z.literal(false), is.text('a path')], { error: 'expected a path or false' })
    .describe('The rc file, or false for none.'),
  target: is
    .text("a target's name")
    .describe('The target whose settings to take. By default, the one with this host name.'),
  key: z
    .custom<string>((text) => typeof text === 'string' && keyIn(text) !== undefined, 'expected 64 hex digits')
    .transform((text) => keyIn(text)!)
    .describe("The cluster's key, in place of the key file."),
  ...common,
  store: z.union([z.literal(false), common.store], { error: 'expected a path or false' }),
});

export type FileValues = z.output<typeof fileSchema>;
export type OptionValues = z.output<typeof optionsSchema>;

/** Maps each FARBUF_* variable to its setting's path, such as FARBUF_TIMEOUTS_STALL to timeouts.stall. */
export const VARIABLES: ReadonlyMap<string, readonly string[]> = new Map(
  Object.entries(optionsSchema.shape)
    .flatMap(([name, optional]) => {
      const schema = optional.unwrap();
      return schema instanceof z.ZodObject ? Object.keys(schema.shape).map((inner) => [name, inner]) : [[name]];
    })
    .map((path) => [variableFor(path), path]),
);

export function variableFor(path: readonly PropertyKey[]): string {
  const words = path.filter((part) => typeof part === 'string').join('_');
  return `FARBUF_${words.replace(/[A-Z]/g, '_$&').toUpperCase()}`;
}

export function jsonSchema(): object {
  const { $schema, ...rest } = z.toJSONSchema(fileSchema, { io: 'input', unrepresentable: 'any', target: 'draft-7' });
  return { $schema, title: 'farbuf rc file', ...rest };
}

/** Parses `input`, and throws CONFIG for the first error. `place` formats the error's path for the message. */
export function check<Schema extends z.ZodType>(
  schema: Schema,
  input: unknown,
  place: (path: readonly PropertyKey[]) => string,
): z.output<Schema> {
  const result = schema.safeParse(input);
  if (result.success) return result.data;
  // Report a misspelt key first, since it often causes the other errors.
  const { issues } = result.error;
  const { path, message } = innermost(issues.find(({ code }) => code === 'unrecognized_keys') ?? issues[0]!);
  throw new FarbufError('CONFIG', `${place(path)}: ${is.withoutKeys(message)}`);
}

interface Fault {
  readonly path: readonly PropertyKey[];
  readonly message: string;
}

/** Finds the most specific error. For a union, that is the error of the branch whose type matched the value. */
function innermost(issue: z.core.$ZodIssue): Fault {
  if (issue.code !== 'invalid_union') return issue;
  const meant = issue.errors.map(pastType).find(Boolean);
  if (!meant) return issue;
  const { path, message } = innermost(meant);
  return { path: [...issue.path, ...path], message };
}

function pastType(issues: readonly z.core.$ZodIssue[]): z.core.$ZodIssue | undefined {
  return (
    issues.find(({ code }) => code === 'unrecognized_keys') ??
    issues.find(
      (issue) =>
        issue.path.length > 0 ||
        (issue.code === 'custom' && issue.params?.value) ||
        (issue.code === 'invalid_union' && issue.errors.some(pastType)),
    )
  );
}
