/** All that `sandlot` exports, with `code-interpreter-v1` as the default template. */
import { Sandlot as Client } from './client.js'
import { Sandbox as Plain } from './sandbox/sandbox.js'

export * from './index.js'

export class Sandbox extends Plain {
  protected static override readonly defaultTemplate: string = 'code-interpreter-v1'
}

export class Sandlot extends Client {
  protected static override readonly sandboxClass = Sandbox
  declare readonly Sandbox: typeof Sandbox
}

export { Sandlot as E2B, Sandbox as default }
