// Tokens for the core's own values. Its classes are injected by class.
import 'reflect-metadata';
import { NODE_SETTINGS } from './contracts/plugin.js';

export const SETTINGS = NODE_SETTINGS.name;
export const LOGGER = 'farbuf.logger';
export const IDENTITY = 'farbuf.identity';
