import { json } from 'node:stream/consumers';
import type { Command } from 'commander';
import { FarbufError, open, serveClient, type OpenOptions } from '../../index.js';
import { printJson } from '../output.js';

/** A hidden command for client libraries. It runs a node for one client, and exits when the client's socket closes. */
export function privateNode(program: Command): void {
  program
    .command('private-node <fd>', { hidden: true })
    .description('serve one client over an inherited Unix socket; the options of open() come as JSON on stdin')
    .action(async (fd: string) => {
      try {
        const node = await open((await json(process.stdin)) as OpenOptions);
        await serveClient(node, Number(fd)).finally(() => node.close());
      } catch (error) {
        if (!(error instanceof FarbufError)) throw error;
        const { code, reason, fix } = error;
        printJson({ error: { code, reason, fix } });
        process.exitCode = 1;
      }
    });
}
