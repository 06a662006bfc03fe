/** Values that a sandbox can send without ever holding. */
import { Call, isFound } from './core/call.js'
import { Bound } from './core/config.js'
import { dateOf, noResult } from './core/connection.js'
import { control, type Wire } from './core/control.js'
import type { ConnectionOpts } from './core/options.js'
import { type PageOpts, Paginator } from './core/paginator.js'
import { InvalidArgumentError, SecretError, SecretNotFoundError } from './errors.js'

const TELLING = { missing: SecretNotFoundError, refusal: SecretError }

/** All about a secret but its value, which no call returns. */
export interface SecretInfo {
  secretId: string
  name: string
  /** 1 at first, and one more for each update. */
  version: number
  metadata: Record<string, string>
  createdAt: Date
  updatedAt: Date
  randomizedPlaceholder: boolean
  /** Undefined from `update`, and if `getInfo` was told to leave it out. */
  placeholder?: string
}

export interface SecretUpdateOpts extends ConnectionOpts {
  /** Up to 32 labels, which are not secret. */
  metadata?: Record<string, string>
}

export interface SecretCreateOpts extends SecretUpdateOpts {
  /** Gives it a placeholder that cannot be guessed, and none by name. */
  randomizedPlaceholder?: boolean
}

export interface SecretGetInfoOpts extends ConnectionOpts {
  includePlaceholder?: boolean
}

export type SecretExistsOpts = ConnectionOpts
export type SecretDestroyOpts = ConnectionOpts
export type SecretListOpts = PageOpts

const isName = (value: unknown) => typeof value === 'string' && /^[\w-]{1,128}$/.test(value)

function infoOf(wire: Wire['Secret']): SecretInfo {
  return {
    secretId: wire.secretID,
    name: wire.name,
    version: wire.currentVersion,
    metadata: wire.metadata,
    createdAt: dateOf(wire.createdAt),
    updatedAt: dateOf(wire.updatedAt),
    randomizedPlaceholder: wire.randomizedPlaceholder,
    placeholder: wire.placeholder ?? undefined,
  }
}

/** The error does not quote it, since it may be a value. */
function pathTo(call: Call, secret: string) {
  if (isName(secret)) return { secret }
  throw call.error(SecretNotFoundError, 'no secret can have that name or id')
}

export class SecretPaginator extends Paginator<SecretInfo> {
  protected readonly operation = 'Secret.list'
  protected override readonly telling = TELLING

  protected page(call: Call, _: PageOpts, query: object) {
    return control(call, 'get', '/secrets', { query }, this.each(infoOf))
  }
}

/**
 * The team's secrets. The server puts one in the place of its placeholder, in the headers of a
 * sandbox's HTTPS requests to hosts that have a rule. `secret` is a name, in any case, or an id.
 */
export class Secret extends Bound {
  private static begin(name: string, opts?: ConnectionOpts): Promise<Call> {
    return Call.to(this.resolveOpts(opts), `Secret.${name}`, TELLING)
  }

  /**
   * Stores a value of up to 64 KiB, which cannot be read back. A retry takes effect once.
   *
   * @param name 1 to 128 letters, digits, `_` and `-`, not beginning `sec_`. Kept in lower case.
   * @throws SecretError With the code `already_exists` or `invalid_argument`.
   */
  static async create(
    name: string,
    value: string,
    opts: SecretCreateOpts = {},
  ): Promise<SecretInfo> {
    const { metadata, randomizedPlaceholder } = opts
    const body = { name, value, metadata, randomizedPlaceholder }
    return control(await this.begin('create', opts), 'post', '/secrets', { body }, infoOf)
  }

  /** Replaces the value, from the next request of any sandbox, and the metadata if it is given. */
  static async update(
    secret: string,
    value: string,
    opts: SecretUpdateOpts = {},
  ): Promise<SecretInfo> {
    const call = await this.begin('update', opts)
    const request = { path: pathTo(call, secret), body: { value, metadata: opts.metadata } }
    return control(call, 'post', '/secrets/{secret}', request, infoOf)
  }

  static async getInfo(secret: string, opts: SecretGetInfoOpts = {}): Promise<SecretInfo> {
    const call = await this.begin('getInfo', opts)
    const query = { includePlaceholder: opts.includePlaceholder }
    return control(call, 'get', '/secrets/{secret}', { path: pathTo(call, secret), query }, infoOf)
  }

  /** Lists secrets by name. */
  static list(opts?: SecretListOpts): SecretPaginator {
    return new SecretPaginator(this.resolveOpts(opts))
  }

  static async exists(secret: string, opts?: ConnectionOpts): Promise<boolean> {
    return isFound(this.getInfo(secret, opts), SecretNotFoundError)
  }

  /** Deletes it, so that requests that use it are refused. False if there was none. */
  static async destroy(secret: string, opts?: ConnectionOpts): Promise<boolean> {
    const call = await this.begin('destroy', opts)
    if (!isName(secret)) return false
    return call.removed(
      control(call, 'delete', '/secrets/{secret}', { path: { secret } }, noResult),
    )
  }

  /**
   * The placeholder, for a rule's header or a sandbox's variable. The server is not asked, so a
   * secret with a randomized placeholder must be given as its `SecretInfo`.
   */
  static fill(secret: string | SecretInfo): string {
    const info = typeof secret === 'object' ? secret : undefined
    const name = info?.name ?? (secret as string)
    const operation = 'Secret.fill'
    if (info?.placeholder) return info.placeholder
    if (info && info.randomizedPlaceholder !== false) {
      const hint = 'Pass the one that `Secret.getInfo` returns.'
      throw new InvalidArgumentError('this SecretInfo lacks its randomized placeholder', {
        operation,
        hint,
      })
    }
    if (isName(name)) return `\${e2b.secrets.${name}}`
    const message = "fill takes a SecretInfo, or a secret's name: 1 to 128 letters, digits, _ and -"
    throw new InvalidArgumentError(message, { operation })
  }
}
