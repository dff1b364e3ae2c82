// Runs the cases inside the VM, and prints a line of JSON for each. The optional argument is a regex for their titles.
import { timeouts } from '../../../support/soft-roce/patience.js';
import { Lab } from '../lab.js';
import { CASES } from './cases.js';

for (const [title, run] of Object.entries(CASES)) {
  if (!new RegExp(process.argv[2] ?? '').test(title)) continue;
  const lab = new Lab({ user: { devices: ['rxe0'] }, owner: { devices: ['rxe1'] }, settings: { timeouts } });
  const began = performance.now();
  const outcome = await run(lab).then(
    (note) => ({ note }),
    (error) => ({ failure: [error.stack, ...lab.warnings].join('\n') }),
  );
  await lab.close();
  console.log(JSON.stringify({ title, milliseconds: Math.round(performance.now() - began), ...outcome }));
}
