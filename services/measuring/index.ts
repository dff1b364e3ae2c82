// The `measuring` API: the functions and types behind `farbuf bench`, `doctor` and `cluster`. The package exports
// `bench()` and `doctor()` themselves at its top level, outside this API.
export { groupBy } from '../../core/index.js';
export { compare, type Comparison } from './bench/compare.js';
export { namedEnds } from './bench/ends.js';
export type { Explanation } from './bench/explain.js';
export { rateOf, type Limit } from './bench/limits.js';
export type { Row, Workload } from './bench/measure.js';
export { serveBenchPeer } from './bench/own-peer.js';
export {
  answerPingPong,
  LEAST_ROUNDS,
  startPingPong,
  type PingPongOptions,
  type PingPongReport,
} from './bench/ping-pong.js';
export { MOST_ROUNDS } from './bench/player.js';
export { overriding, type PluginOptions } from './bench/plugin-options.js';
export { BENCH_DEFAULTS, type BenchOptions, type BenchReport, type ExplainedRow } from './bench/run.js';
export { readSaved, type Saved } from './bench/saved.js';
export { MOST_DEPTH, MOST_STREAMS, MOST_WINDOWS } from './bench/workloads.js';
export { groupMarks, median } from './cluster/marks.js';
export { indexOf, type LinkReport, type NodeReport, type Report as ClusterReport } from './cluster/report.js';
export { CLUSTER_DEFAULTS, surveyCluster, type ClusterOptions } from './cluster/survey.js';
export type { DoctorOptions } from './doctor/examine.js';
export { serveParent as serveDoctorProbe } from './doctor/examiner.js';
export { explainLog, type Match } from './doctor/explain.js';
export { diagnoser } from './doctor/for-peers.js';
export type { Check, Report as DoctorReport, Trial } from './doctor/report.js';
export { formatCount, formatPercent, formatRate, formatTime } from './figures.js';
export { CHILD_COMMANDS, closeWhenEnded, endChild, freshKey } from './processes.js';
