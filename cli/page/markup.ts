import { printable } from '../../index.js';

/** HTML or SVG that goes into a page unescaped. The `markup` tag escapes every other value. */
export class Markup {
  constructor(readonly text: string) {}
}

type Part = Markup | string | number | false | undefined | readonly Part[];

function render(part: Part): string {
  if (part instanceof Markup) return part.text;
  if (Array.isArray(part)) return part.map(render).join('');
  if (typeof part === 'number') return String(Number(part.toFixed(2)));
  return printable(String(part || '')).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

export function markup(strings: TemplateStringsArray, ...parts: Part[]): Markup {
  return new Markup(strings.reduce((text, next, index) => text + render(parts[index - 1]) + next));
}

export function table(head: readonly string[], rows: readonly (readonly Part[])[]): Markup {
  const body = rows.map((row) => markup`<tr>${row.map((cell) => markup`<td>${cell}</td>`)}</tr>`);
  return markup`<div class="scroll"><table class="list"><tr>${head.map((cell) => markup`<th>${cell}</th>`)}</tr>${body}</table></div>`;
}

export function shortened(text: string, most: number): string {
  const characters = [...text];
  return characters.length > most ? `${characters.slice(0, most - 1).join('')}…` : text;
}
