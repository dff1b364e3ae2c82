// Preloaded into Node.js to imitate macOS. Sets `process.platform`, hides /proc, and fakes the host name.
const fs = require('node:fs');
const os = require('node:os');

const { readFileSync } = fs;
fs.readFileSync = (path, ...more) => readFileSync(String(path).startsWith('/proc/') ? '/no/proc' : path, ...more);
os.hostname = () => process.env.FAKE_HOST_NAME ?? 'mac.local';
require('node:module').syncBuiltinESMExports();
Object.defineProperty(process, 'platform', { value: 'darwin' });
