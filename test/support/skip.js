/** Skips the running test if `possible` is false. `need` says what is missing, and is added to the test's title. */
export function skipUnless(context, possible, need) {
  if (possible) return;
  context.test.title += ` (skipped: needs ${need})`;
  context.skip();
}
