import { partialFiles } from 'farbuf';

/** The name of a temporary file that a dead process seems to have left: its PID is too large for any live process. */
export const abandonedName = () => partialFiles.newName().replace(String(process.pid), '99999999');
