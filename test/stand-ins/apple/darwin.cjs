// Preloaded into Node to imitate macOS: `process.platform` is darwin, /proc is absent, and FAKE_HOST_NAME is the host.
const fs = require('node:fs');
const os = require('node:os');

const { readFileSync } = fs;
fs.readFileSync = (path, ...more) => readFileSync(String(path).startsWith('/proc/') ? '/no/proc' : path, ...more);
os.hostname = () => process.env.FAKE_HOST_NAME ?? 'mac.local';
require('node:module').syncBuiltinESMExports();
Object.defineProperty(process, 'platform', { value: 'darwin' });
