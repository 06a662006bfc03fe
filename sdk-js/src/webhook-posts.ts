/** Checking that a post came from the server, as Standard Webhooks says. */
import { createHmac, timingSafeEqual } from 'node:crypto'
import type { Wire } from './core/control.js'
import { AuthenticationError, InvalidArgumentError } from './errors.js'
import { type EventInfo, eventOf } from './events.js'

const operation = 'Webhook.verify'
const TOLERANCE_SECONDS = 300
const SECRET = /^whsec_([A-Za-z0-9+/]{43}=)$/

/** Node's, or those of a `Request`. */
export type PostHeaders =
  Record<string, string | string[] | undefined> | Iterable<readonly [string, string]>

const invalid = (message: string) => new InvalidArgumentError(message, { operation })

const refusal = (message: string, hint: string) =>
  new AuthenticationError(message, { operation, code: 'bad_signature', hint })

export function verified(
  secret: string,
  headers: PostHeaders,
  body: string | Uint8Array | ArrayBuffer,
): EventInfo {
  // An empty one, as from a variable that is not set, would let anybody sign.
  const key = SECRET.exec(String(secret).trim())?.[1]
  if (!key) throw invalid("secret must be the whole of a webhook's, which begins with whsec_")
  const raw = body instanceof ArrayBuffer ? new Uint8Array(body) : body
  if (typeof raw !== 'string' && !ArrayBuffer.isView(raw)) {
    throw invalid("body must be the post's bytes or text, before any parsing")
  }
  if (typeof headers !== 'object' || !headers) throw invalid("headers must be the post's")
  const pairs = Symbol.iterator in headers ? [...headers] : Object.entries(headers)
  const given = new Map(pairs.map(([name, value]) => [name.toLowerCase(), String(value)]))
  const [sent, content] = [given.get('webhook-timestamp'), Buffer.from(raw)]
  const hmac = createHmac('sha256', Buffer.from(key, 'base64'))
  hmac.update(`${given.get('webhook-id')}.${sent}.`).update(content)
  const wanted = Buffer.from(`v1,${hmac.digest('base64')}`)
  const proofs = (given.get('webhook-signature') ?? '').split(' ').map((each) => Buffer.from(each))
  if (!proofs.some((each) => each.length === wanted.length && timingSafeEqual(each, wanted))) {
    const hint = "If the server did send it, pass that webhook's secret, and the body as it came."
    throw refusal('the post is not signed with this secret', hint)
  }
  if (!(Math.abs(Date.now() / 1000 - Number(sent)) <= TOLERANCE_SECONDS)) {
    const hint = "It may be a replay. If every post is refused, check both machines' clocks."
    throw refusal(`the post was not signed within ${TOLERANCE_SECONDS} s of now`, hint)
  }
  return eventOf(JSON.parse(content.toString()) as Wire['Event'])
}
