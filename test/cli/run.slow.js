import { useCommandLine } from '../support/command-line.js';
import { runCases } from './run-cases.js';

describe('farbuf run', () => runCases(useCommandLine()));
