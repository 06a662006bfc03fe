/** Links that open a sandbox's port, or one of its files, to whoever holds them. */
import { createHash, createHmac } from 'node:crypto'
import type { Call } from '../core/call.js'
import { query, text } from '../core/connection.js'
import type { Wire } from '../core/control.js'
import type { Link } from '../core/link.js'
import type { Username } from '../core/options.js'
import { ConfigurationError, InvalidArgumentError } from '../errors.js'
import { isLoopback } from '../net/route.js'

const MAX_LINK_MS = 30 * 24 * 3600_000

export interface SandboxUrlOpts {
  /** As in E2B, seconds. By default the URL lasts as long as the sandbox. */
  useSignatureExpiration?: number
  user?: Username
}

export interface PortUrlOpts {
  /** By default `/`. */
  path?: string
  /** If its ports are private: an hour, and 30 days at most. */
  expiresInMs?: number
}

export interface SignatureOpts {
  path: string
  operation: 'read' | 'write'
  user?: string
  expirationInSeconds?: number
  envdAccessToken?: string
}

/** Signs one operation on one path. */
export async function getSignature(
  opts: SignatureOpts,
): Promise<{ signature: string; expiration: number | null }> {
  const { path, operation, user, expirationInSeconds: seconds, envdAccessToken } = opts
  if (!envdAccessToken)
    throw new InvalidArgumentError("a signature needs the sandbox's access token", {
      operation: 'getSignature',
    })
  const expiration = seconds == null ? null : Math.floor(Date.now() / 1000 + seconds)
  const fields = [
    path,
    operation,
    user ?? '',
    envdAccessToken,
    ...(expiration === null ? [] : [expiration]),
  ]
  const digest = createHash('sha256').update(fields.join(':')).digest('base64')
  return { signature: `v1_${digest.replace(/=+$/, '')}`, expiration }
}

export function checkPort(call: Call, port: number, name = 'port', least = 1): void {
  if (Number.isInteger(port) && port >= least && port <= 65535) return
  throw call.invalid(`${name} must be a whole number from ${least} to 65535`)
}

/** What the server said about reaching a sandbox from outside. */
export class Previews {
  readonly domain: string
  readonly #wire: Wire['Sandbox']

  constructor(
    private readonly link: Link,
    wire: Wire['Sandbox'],
  ) {
    this.#wire = wire
    this.domain = wire.domain || link.config.domain
  }

  get trafficToken(): string {
    return this.#wire.trafficAccessToken
  }

  private origin(call: Call, label: string): string {
    if (this.#wire.previewScheme) return `${this.#wire.previewScheme}://${label}.${this.domain}`
    const { secure, host, port, prefix, authority } = call.config.routes.sandbox
    // The port that this client dials, which differs from the server's through `ssh -L`.
    if (isLoopback(host) && !prefix)
      return `${secure ? 'https' : 'http'}://${label}.localhost:${port}`
    throw call.error(
      ConfigurationError,
      `the server at ${authority} has no domain for its sandboxes' ports`,
      {
        hint: 'Forward the port to this machine with `sandbox.forward`, or start the server with --domain.',
      },
    )
  }

  portUrl(port: number, { path = '/', expiresInMs = 3600_000 }: PortUrlOpts): string {
    const call = this.link.call('Sandbox.getUrl')
    checkPort(call, port)
    if (!text(call, path, 'the path').startsWith('/'))
      throw call.invalid('the path must start with /')
    if (!(expiresInMs >= 1000 && expiresInMs <= MAX_LINK_MS)) {
      throw call.invalid('a link must expire in 1 second to 30 days')
    }
    const url = new URL(this.origin(call, `${port}-${this.link.sandboxId}`) + path)
    if (!this.#wire.allowPublicTraffic) {
      const expiry = Math.ceil((Date.now() + expiresInMs) / 1000)
      const digest = createHmac('sha256', this.trafficToken)
        .update(`port:${port}:${expiry}`)
        .digest('hex')
      url.search += `${url.search ? '&' : ''}sandlot_pass=${expiry}.${digest}`
    }
    return url.href
  }

  async fileUrl(
    operation: 'read' | 'write',
    path: string,
    { user, useSignatureExpiration }: SandboxUrlOpts,
  ) {
    const { link } = this
    const call = link.call(`Sandbox.${operation === 'read' ? 'download' : 'upload'}Url`)
    const signed = { path, operation, user, expirationInSeconds: useSignatureExpiration }
    const { signature, expiration } = await getSignature({ ...signed, envdAccessToken: link.token })
    const fields = {
      path: path || undefined,
      username: user || undefined,
      signature,
      signature_expiration: expiration,
    }
    return `${this.#wire.publicUrl ?? link.config.sandboxUrl}/files${query(call, fields)}`
  }
}
