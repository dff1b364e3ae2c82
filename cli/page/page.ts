// Builds a self-contained HTML page. It has no scripts, and its content security policy forbids them.
import { Markup, markup } from './markup.js';

/** A palette that is safe for common colour blindness. Red is reserved for problems. */
const COLOURS = ['#2b7bba', '#009e73', '#8d6cc4', '#b8860b', '#56b4e9', '#cc79a7', '#7a8691'];

export const colourAt = (index: number) => COLOURS[index % COLOURS.length] as string;

const STYLE = new Markup(`
:root { color-scheme: light dark; --text: #1b222a; --faint: #5d6975; --line: #dde2e7; --back: #f5f6f8; --card: #fff; --bad: #c4390c }
@media (prefers-color-scheme: dark) {
  :root { --text: #e4e8ec; --faint: #98a3ae; --line: #323b45; --back: #12161b; --card: #1a2027; --bad: #ff8a5c }
}
body { margin: 0 auto; padding: 20px; max-width: 1240px; background: var(--back); color: var(--text); font: 14px/1.45 system-ui, sans-serif }
h1 { margin: 0; font-size: 22px } h2 { margin: 0 0 8px; font-size: 15px }
p { margin: 4px 0; overflow-wrap: anywhere } .faint { color: var(--faint) } .bad { color: var(--bad); font-weight: 600 }
main { display: flex; flex-wrap: wrap; gap: 14px; margin-top: 14px }
section { flex: 1 1 380px; min-width: 0; padding: 14px 16px; background: var(--card); border: 1px solid var(--line); border-radius: 8px }
section.wide { flex-basis: 100% } section.double { flex: 2 1 560px } .scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums } th { color: var(--faint); font-weight: 500 }
.list { width: 100% } .list th, .list td { padding: 4px 14px 4px 0; text-align: left; vertical-align: top }
.list td { border-top: 1px solid var(--line); overflow-wrap: break-word; max-width: 560px }
.heat { width: 100%; border-collapse: separate; border-spacing: 3px; font-size: 12px } .heat th { white-space: nowrap; padding: 0 4px }
.heat td { padding: 4px; border-radius: 4px; text-align: center; white-space: nowrap } .heat small { display: block; font-size: 10.5px }
.heat.dense { border-spacing: 1px; font-size: 9px } .heat.dense td { min-width: 7px; padding: 0; border-radius: 0 }
.heat.dense tr:first-child th { writing-mode: vertical-rl; padding: 2px 0 } .heat .marked { outline: 2px solid var(--bad); outline-offset: -2px }
svg { display: block; width: 100%; max-width: 620px; margin: auto } svg text { fill: var(--faint); font-size: 12px }
svg .name { fill: var(--text); font-weight: 600 } svg .grid { stroke: var(--line) }
.key { display: inline-block; margin-right: 14px; color: var(--faint) }
.key i { display: inline-block; width: 16px; margin-right: 5px; border-top: 3px solid; vertical-align: middle }
`);

export function section(title: string, content: Markup, width: '' | 'double' | 'wide' = ''): Markup {
  return markup`<section class="${width}"><h2>${title}</h2>${content}</section>\n`;
}

export function legend(keys: readonly { label: string; colour: string }[]): Markup {
  const items = keys.map((key) => markup`<span class="key"><i style="color:${key.colour}"></i>${key.label}</span>`);
  return markup`<p>${items}</p>`;
}

export function page(title: string, summary: string, isoDate: string, sections: readonly Markup[]): string {
  return markup`<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${title}</title><style>${STYLE}</style></head>
<body><h1>${title}</h1><p class="faint">${summary}. Measured ${isoDate.slice(0, 16).replace('T', ' ')} UTC.</p><main>
${sections}</main></body></html>
`.text;
}
