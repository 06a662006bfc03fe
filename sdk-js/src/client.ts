/** The SDK's classes, bound to one server. */
import { type ConnectionOpts, lasting } from './core/options.js'
import { Events } from './events.js'
import { History } from './history.js'
import { Sandbox } from './sandbox/sandbox.js'
import { Secret } from './secret.js'
import { ApiKey, Team } from './teams.js'
import { callable, type Template, TemplateBase } from './template/template.js'
import { Volume } from './volume/volume.js'
import { Webhook } from './webhook.js'

export type SandlotOpts = Omit<ConnectionOpts, 'signal'>

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- as TypeScript asks of a mixin
function bound<Kind extends new (...args: any[]) => object>(
  kind: Kind,
  opts: ConnectionOpts,
): Kind {
  return class extends kind {
    // A field would be printed, with its key.
    static get boundOpts() {
      return opts
    }
  }
}

/**
 * Binds a server and options, so that one process can use several servers. It holds no connection,
 * and needs no closing. A call's own options override these.
 *
 * ```ts
 * const team = new Sandlot({ apiUrl: 'https://sandlot.example.com', apiKey })
 * await using sandbox = await team.Sandbox.create()
 * ```
 */
export class Sandlot {
  protected static readonly sandboxClass: typeof Sandbox = Sandbox

  readonly Sandbox: typeof Sandbox
  readonly Volume: typeof Volume
  readonly Secret: typeof Secret
  readonly Template: typeof Template
  readonly Team: typeof Team
  readonly ApiKey: typeof ApiKey
  readonly Events: typeof Events
  readonly Webhook: typeof Webhook
  readonly History: typeof History

  constructor(opts?: SandlotOpts) {
    const copies = { headers: { ...opts?.headers }, apiHeaders: { ...opts?.apiHeaders } }
    const own = lasting({ ...opts, ...copies })
    this.Sandbox = bound(new.target.sandboxClass, own)
    this.Volume = bound(Volume, own)
    this.Secret = bound(Secret, own)
    this.Template = callable(bound(TemplateBase, own))
    this.Team = bound(Team, own)
    this.ApiKey = bound(ApiKey, own)
    this.Events = bound(Events, own)
    this.Webhook = bound(Webhook, own)
    this.History = bound(History, own)
  }
}
