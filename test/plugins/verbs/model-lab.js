// Runs a Lab's two nodes as the two simulated eight-GPU hosts of stand-ins/verbs/model.js.
import { FABRICS, nicsOf, PLACES } from '../../stand-ins/verbs/model.js';

export function startHosts(lab, fabric, options = {}) {
  lab.set(FABRICS[fabric]);
  if (fabric === 'a pod') lab.enterPod(Array.from({ length: 16 }, (_, nic) => nic));
  const hosts = { user: { devices: nicsOf(0) }, owner: { devices: nicsOf(1) } };
  return lab.start({ plugins: ['linux-cuda-doca'], ...hosts, ...options });
}

/**
 * Lists the NIC pairs that carried a request of `bytes` or more, as "SENDER RECEIVER". Each NIC is given as its index
 * within its host.
 */
export function crossings(lab, bytes) {
  const place = (nic) => Number(nic.slice(4)) % PLACES.length;
  const large = lab.traced('cross').filter((fields) => fields[2] >= bytes);
  return [...new Set(large.map(([from, to]) => `${place(from)} ${place(to)}`))].toSorted();
}
