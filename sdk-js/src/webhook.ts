/** URLs to which the server posts events. */
import { Call } from './core/call.js'
import { Bound } from './core/config.js'
import { dateOf, noResult, optionalDate } from './core/connection.js'
import { control, type Wire } from './core/control.js'
import type { ConnectionOpts } from './core/options.js'
import type { EventFilter, EventInfo } from './events.js'
import { type PostHeaders, verified } from './webhook-posts.js'

export interface WebhookInfo {
  webhookId: string
  /** Without its password and its query. */
  url: string
  /** Empty for all. */
  types: string[]
  allTeams: boolean
  createdAt: Date
  /** Since the server started. */
  lastDeliveredAt?: Date
  failingSince?: Date
  lastError?: string
}

export interface CreatedWebhook extends WebhookInfo {
  /** With which to check the posts' signatures. It is never shown again. */
  secret: string
}

export type WebhookCreateOpts = ConnectionOpts & Omit<EventFilter, 'subjectId'>

function infoOf(wire: Wire['Webhook']): WebhookInfo {
  return {
    webhookId: wire.webhookID,
    url: wire.url,
    types: wire.types,
    allTeams: wire.allTeams,
    createdAt: dateOf(wire.createdAt),
    lastDeliveredAt: optionalDate(wire.lastDeliveredAt),
    failingSince: optionalDate(wire.failingSince),
    lastError: wire.lastError ?? undefined,
  }
}

/** The team's webhooks. */
export class Webhook extends Bound {
  private static begin(name: string, opts?: ConnectionOpts): Promise<Call> {
    return Call.to(this.resolveOpts(opts), `Webhook.${name}`)
  }

  /**
   * Has each later event posted to `url`: signed, in order and at least once. Only this result has
   * the `secret`. A retry takes effect once.
   *
   * @throws InvalidArgumentError For an unknown type, a malformed URL, or a 21st webhook.
   * @throws SandboxError With the code `permission_denied`, for a private address.
   */
  static async create(url: string, opts: WebhookCreateOpts = {}): Promise<CreatedWebhook> {
    const call = await this.begin('create', opts)
    const body = { url, types: [opts.types ?? []].flat(), allTeams: opts.allTeams }
    const created = (wire: Wire['CreatedWebhook']) => ({ ...infoOf(wire), secret: wire.secret })
    return control(call, 'post', '/sandlot/v1/webhooks', { body }, created)
  }

  /** Oldest first, with since when each is failing, and why. */
  static async list(opts?: ConnectionOpts): Promise<WebhookInfo[]> {
    const call = await this.begin('list', opts)
    return control(call, 'get', '/sandlot/v1/webhooks', {}, (wire) => wire.map(infoOf))
  }

  /** Deletes it, and sends nothing that was waiting. False if there was none. */
  static async destroy(webhookId: string, opts?: ConnectionOpts): Promise<boolean> {
    const call = await this.begin('destroy', opts)
    // It must go into no URL, and false would say that the webhook is gone.
    if (/^whsec_/.test(webhookId))
      throw call.invalid("destroy takes a webhook's id, not its secret")
    const [route, path] = ['/sandlot/v1/webhooks/{webhook_id}', { webhook_id: webhookId }] as const
    return call.removed(control(call, 'delete', route, { path }, noResult))
  }

  /**
   * Checks a post that has been received, and gives its event. It needs no server or key.
   *
   * @param body As it came, before any parsing.
   * @throws AuthenticationError With the code `bad_signature`, unless it was signed with this secret
   * within 5 minutes of now.
   */
  static verify(
    secret: string,
    headers: PostHeaders,
    body: string | Uint8Array | ArrayBuffer,
  ): EventInfo {
    return verified(secret, headers, body)
  }
}
