import type { OpenOptions } from '../../node.js';

/** Plugin options that override the rc file's, keyed by the plugin's name. */
export type PluginOptions = Record<string, object>;

export function overriding(byPlugin: PluginOptions): Pick<OpenOptions, 'interceptPlugin'> {
  return {
    interceptPlugin(request) {
      const more = byPlugin[typeof request.use === 'string' ? request.use : request.use.name];
      return more ? { ...request, optional: false, options: { ...(request.options as object), ...more } } : request;
    },
  };
}
