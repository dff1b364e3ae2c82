import { fileURLToPath } from 'node:url';
import { useCards } from '../../stand-ins/tinygpu/index.js';
import { assertConforms, conformance } from '../../support/conformance.js';
import { installTinygrad, watchedPython } from './tinygrad.js';

const OWN_CARD = fileURLToPath(new URL('./own-card.js', import.meta.url));
const MEMORIES = ['memory tinygpu-host', 'memory tinygpu'];
const ROUTES = ['tcp tinygpu to tinygpu', 'tcp tinygpu-host to tinygpu', 'shm host to tinygpu', 'tls tinygpu to host'];

describe('tinygpu-driverkit and the conformance suite', () => {
  const newCard = useCards();

  it('passes with tinygrad, and a card for each process', async () => {
    const card = newCard();
    const python = watchedPython(installTinygrad('0.14.0'), card);
    const options = { ...card.options, vram: 'tinygrad', device: 'CPU', python };
    assertConforms(await conformance(OWN_CARD, { light: true, options }), [...MEMORIES, ...ROUTES, 'gpu tinygpu']);
  });

  it('passes without firmware, and with a card for each process', async () => {
    const options = { ...newCard().options, vram: 'bar' };
    const grep = /^(memory|gpu|node|tcp tinygpu to tinygpu)/;
    assertConforms(await conformance(OWN_CARD, { light: true, options, grep }), [...MEMORIES, ROUTES[0]]);
  });

  it('passes what one process can show with one card, as users run it', async () => {
    assertConforms(await conformance('tinygpu-driverkit', { light: true, options: newCard().options }), [MEMORIES[0]]);
  });
});
