import type { Finding } from '../../../plugin.js';

const WORST_FIRST = ['failure', 'warning', 'unknown', 'ok'] as const;

export const ok = (evidence: string): Finding => ({ status: 'ok', evidence });
export const unknown = (evidence: string): Finding => ({ status: 'unknown', evidence });
export const warning = (evidence: string, fix: string): Finding => ({ status: 'warning', evidence, fix });

/** Merges findings into one, with a line for each and the worst status. */
export function combine(findings: readonly Finding[], ifNone: Finding): Finding {
  const status = WORST_FIRST.find((it) => findings.some((finding) => finding.status === it));
  if (!status) return ifNone;
  const fixes = [...new Set(findings.flatMap(({ fix }) => fix ?? []))];
  return { status, evidence: findings.map(({ evidence }) => evidence).join('\n'), fix: fixes.join('. ') || undefined };
}
