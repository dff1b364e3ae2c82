// Launches headless Chromium for viewing local files. Name resolution is disabled, to keep it off the network.
import { chromium } from 'playwright-core';
import { which } from './commands.mjs';
import { debianPackages } from './install.mjs';

const PROGRAMS = ['chromium-headless-shell', 'chromium', 'chromium-browser'];

const QUIET = [
  '--disable-gpu',
  '--disable-quic',
  '--no-first-run',
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-sync',
  '--host-resolver-rules=MAP * ~NOTFOUND',
];

export function launchChromium() {
  if (!which(...PROGRAMS)) debianPackages('chromium-headless-shell', 'fonts-dejavu-core');
  return chromium.launch({ executablePath: which(...PROGRAMS), args: QUIET });
}
