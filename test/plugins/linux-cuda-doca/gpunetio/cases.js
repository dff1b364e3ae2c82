// The groups of cases that run both on the stand-in libcuda and on a real GPU.
import channels from './channel-cases.js';
import copies from './copy-cases.js';
import examples from './example-cases.js';
import pingPong from './ping-pong-cases.js';
import surfaces from './surface-cases.js';

export const GROUPS = { copies, channels, surfaces, examples, 'bench --ping-pong': pingPong };
