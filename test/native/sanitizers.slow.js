import assert from 'node:assert/strict';
import { describeOnLinux } from '../support/linux.js';
import { buildTests, runSanitized } from './build.js';

const SANITIZERS = {
  address: {
    title: 'AddressSanitizer and UndefinedBehaviorSanitizer',
    planted: { 'a use after free': /heap-use-after-free/, 'an overflow': /signed integer overflow/ },
  },
  // `leftOut` skips a test that fills 512 MiB on a single thread, which is slow under ThreadSanitizer.
  thread: { title: 'ThreadSanitizer', planted: { 'a race': /data race/ }, leftOut: /bounds the memory/ },
};

describeOnLinux('the native engine', () => {
  before(() => Promise.all(Object.keys(SANITIZERS).map(buildTests)));

  for (const [sanitizer, { title, planted, leftOut }] of Object.entries(SANITIZERS)) {
    it(`passes its tests under ${title}`, async () => {
      const program = await buildTests(sanitizer);
      const names = (await runSanitized(program))
        .trim()
        .split('\n')
        .filter((name) => !leftOut?.test(name));
      assert.ok(names.length > 1);
      const failures = [];
      const runNext = async () => {
        for (let name; (name = names.shift());)
          await runSanitized(program, [name]).catch(({ message }) => failures.push(message));
      };
      await Promise.all([runNext(), runNext()]);
      assert.ok(failures.length === 0, failures.join('\n'));
    });

    for (const [fault, report] of Object.entries(planted)) {
      it(`would be caught in ${fault}`, async () => {
        await assert.rejects(runSanitized(await buildTests(sanitizer), [`plant ${fault}`]), { stderr: report });
      });
    }
  }
});
