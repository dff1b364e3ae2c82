// A model of an eight-GPU server: each GPU shares a PCIe switch with one NIC, and each socket has four switches.
import { machineWith } from '../../plugins/verbs/machines.js';

export const PLACES = [0, 1, 2, 3, 4, 5, 6, 7];

/** The stand-in's environment variables for each kind of network. */
export const FABRICS = {
  InfiniBand: { FAKE_VERBS_INFINIBAND: 1 },
  'flat RoCE': { FAKE_VERBS_NETWORKS: 1 },
  'rail-only RoCE': { FAKE_VERBS_NETWORKS: 8 },
  'a pod': { FAKE_VERBS_NETWORKS: 1, FAKE_VERBS_OTHER_PODS: 20 },
};

/** The NICs of host 0 or 1. Both hosts run in one process, so they have the same GPUs and differ only in their NICs. */
export const nicsOf = (host) => PLACES.map((place) => `fake${8 * host + place}`);

/** Builds a fake sysfs in `folder`, and returns the stand-ins' environment. `cpus` has each CPU socket's cpulist. */
export function modelSettings(folder, { hosts = 1, cpus = ['0', '1'] } = {}) {
  const under = (place, port, device) => {
    const socket = place < 4 ? '00' : '80';
    const bridges = [`0000:${socket}:0${place}.0`, `0000:1${place}:00.0`, `0000:2${place}:0${port}.0`];
    return [`pci0000:${socket}`, ...bridges, device];
  };
  const nics = Array.from({ length: hosts }, (_, host) =>
    nicsOf(host).map((name, place) => [name, under(place, 1 + host, `0000:${3 + host}${place}:00.0`)]),
  );
  const { root } = machineWith(folder, {
    gpus: PLACES.map((place) => under(place, 0, `0000:f${place}:00.0`)),
    nics: Object.fromEntries(nics.flat()),
    files: Object.fromEntries(cpus.map((list, node) => [`/sys/devices/system/node/node${node}/cpulist`, list])),
  });
  return { FAKE_VERBS_ROOT: root, FAKE_VERBS_DEVICES: 8 * hosts, FAKE_CUDA_DEVICES: 8 };
}
