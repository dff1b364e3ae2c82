import { partialFiles } from 'farbuf';

/** The name of a partial file whose process, in this PID namespace, has ended. No PID is this large. */
export const abandonedName = () => partialFiles.newName().replace(String(process.pid), '99999999');
