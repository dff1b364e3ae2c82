// Helpers with which the core and services declare their remote calls.
import * as z from 'zod';
import type { Call } from '../contracts/service.js';
import type { Json } from '../contracts/plugin.js';

export const LONGEST_TEXT = 4096;
/** For lists at least this long, compiling the item schema saves more time than it costs. */
const LONG_LIST = 256;

/** Names each call after its key. The names are part of the wire protocol. */
export function defineCalls<Calls extends Record<string, Omit<Call, 'name'>>>(
  calls: Calls,
): { readonly [Name in keyof Calls]: Calls[Name] & { readonly name: Name } } {
  return Object.fromEntries(Object.entries(calls).map(([name, call]) => [name, { ...call, name }])) as never;
}

/** Like z.array, but stops at the first bad item, so that a huge list cannot produce millions of error messages. */
function listOf<Item extends z.ZodType>(item: Item) {
  let compiled: Item | undefined;
  return z.array(z.unknown()).transform((given, context) => {
    const schema = given.length < LONG_LIST ? item : (compiled ??= z.compile(item));
    const items: z.infer<Item>[] = [];
    for (const value of given) {
      const { success, data, error } = schema.safeParse(value);
      if (!success) {
        context.addIssue(`item ${items.length}: ${z.prettifyError(error)}`);
        break;
      }
      items.push(data);
    }
    return items;
  });
}

/** Common schemas for the fields of peers' messages. */
export const fields = {
  text: z.string().max(LONGEST_TEXT),
  count: z.int().nonnegative(),
  json: z.custom<Json>(),
  nothing: z.null(),
  listOf,
};
