/** Skips the running test unless `possible`, and adds the missing `need` to its title. */
export function skipUnless(context, possible, need) {
  if (possible) return;
  context.test.title += ` (skipped: needs ${need})`;
  context.skip();
}
