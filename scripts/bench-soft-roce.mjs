// Usage: npm run build && node scripts/bench-soft-roce.mjs [ROUNDS]
// Times 64 KiB writes by farbuf and ib_write_bw in turn. They run under QEMU, so only the ratio of speeds is useful.
import { prepareGuests } from '../test/support/soft-roce/index.js';

const COMPARE = new URL('../test/plugins/verbs/soft-roce/compare.js', import.meta.url);

const guests = await prepareGuests([COMPARE]);
const { status, stdout, stderr } = await guests.run(...guests.node(COMPARE), ...process.argv.slice(2));
guests.remove();
process.stdout.write(stdout);
process.stderr.write(stderr);
process.exitCode = status === 0 ? 0 : 1;
