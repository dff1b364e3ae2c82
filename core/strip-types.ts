// Converts TypeScript to JavaScript with SWC, the same type stripper that newer versions of Node have built in.
import { createRequire } from 'node:module';

interface Failure {
  code?: string;
  message?: string;
  startLine?: number;
}

/** Strips the types, keeping line and column numbers. Enums and the like are compiled instead, with a source map. */
export function stripTypes(source: string, filename: string): string {
  const { transformSync } = createRequire(import.meta.url)(
    '@swc/wasm-typescript',
  ) as typeof import('@swc/wasm-typescript');
  try {
    try {
      return transformSync(source, { mode: 'strip-only', filename }).code;
    } catch (error) {
      if ((error as Failure).code !== 'UnsupportedSyntax') throw error;
    }
    const transform = { verbatimModuleSyntax: true, nativeClassProperties: true };
    const { code, map = '' } = transformSync(source, { mode: 'transform', filename, sourceMap: true, transform });
    return `${code}\n//# sourceMappingURL=data:application/json;base64,${Buffer.from(map).toString('base64')}`;
  } catch (error) {
    const { message, startLine } = error as Failure;
    throw new SyntaxError(`${message ?? String(error)} (${filename}${startLine ? `:${startLine}` : ''})`);
  }
}
