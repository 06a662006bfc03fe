/** Teams, and the keys that open them. */
import { Call } from './core/call.js'
import { Bound } from './core/config.js'
import { dateOf, noResult, optionalDate } from './core/connection.js'
import { control, type Wire } from './core/control.js'
import { hasCode } from './core/failures.js'
import { type ConnectionOpts, onlyKnown } from './core/options.js'
import { InvalidArgumentError, SandboxError, TeamNotFoundError } from './errors.js'
import { checkedIsolation, type Isolation, isolationIn } from './sandbox/isolation.js'
import { seconds } from './sandbox/options.js'

/** Null is no limit. */
export interface TeamLimits {
  /** Running at once. */
  sandboxes?: number | null
  /** Of its running sandboxes together. */
  cpuCount?: number | null
  /** Of its running sandboxes together, and of paused ones that are not hibernated. */
  memoryMB?: number | null
  /** Of its sandboxes, volumes, snapshots and templates together. */
  diskMB?: number | null
  /** How long a sandbox may run without a pause. */
  lifetimeMs?: number | null
  /** That carry one of its keys. */
  requestsPerMinute?: number | null
}

/** What counts against the limits of the same names. */
export interface TeamUsage {
  sandboxes: number
  cpuCount: number
  memoryMB: number
  diskMB: number
}

export interface TeamInfo {
  name: string
  createdAt: Date
  limits: TeamLimits
  usage: TeamUsage
  /** Whether each of its new sandboxes keeps a transcript. */
  transcripts: boolean
  /** With 'microvm', none of its sandboxes or build steps starts in a container. */
  isolation: Isolation
}

export interface TeamOpts extends ConnectionOpts {
  limits?: TeamLimits
  /** Has each of its new sandboxes keep a transcript. */
  transcripts?: boolean
  /** 'microvm' requires that of all its sandboxes and build steps, and 'container' lifts it. */
  isolation?: Isolation
}

export interface ApiKeyInfo {
  keyId: string
  team: string
  name: string
  admin: boolean
  /** The key's last four characters. */
  ending: string
  createdAt: Date
  lastUsedAt?: Date
}

export interface CreatedApiKey extends ApiKeyInfo {
  /** What `apiKey` takes. It is never shown again. */
  key: string
}

export interface ApiKeyCreateOpts extends ConnectionOpts {
  /** Lets it manage teams and keys, and act for any team. */
  admin?: boolean
}

export interface ApiKeyListOpts extends ConnectionOpts {
  /** Needs an administrator's key. */
  allTeams?: boolean
}

export interface Identity {
  /** The one that is acted for: the key's own, unless the option `team` names another. */
  team: TeamInfo
  key: ApiKeyInfo
}

const LIMITS = ['sandboxes', 'cpuCount', 'memoryMB', 'diskMB', 'requestsPerMinute'] as const

function teamFields(call: Call, { limits, transcripts, isolation }: TeamOpts) {
  return call.checking(() => {
    const settings = { transcripts, isolation: checkedIsolation(isolation) }
    if (limits == null) return settings
    const { lifetimeMs, ...rest } = onlyKnown(limits, [...LIMITS, 'lifetimeMs'], 'limits')
    const lifetimeSeconds = lifetimeMs == null ? lifetimeMs : seconds(lifetimeMs, 'lifetimeMs')
    return { limits: { ...rest, lifetimeSeconds }, ...settings }
  })
}

function teamOf({ createdAt, limits, ...rest }: Wire['Team']): TeamInfo {
  const { lifetimeSeconds, ...others } = limits
  const lifetimeMs = lifetimeSeconds == null ? null : lifetimeSeconds * 1000
  return {
    ...rest,
    isolation: isolationIn(rest),
    createdAt: dateOf(createdAt),
    limits: { ...others, lifetimeMs },
  }
}

function keyOf({ keyID, team, name, admin, ending, ...times }: Wire['Key']): ApiKeyInfo {
  const [createdAt, lastUsedAt] = [dateOf(times.createdAt), optionalDate(times.lastUsedAt)]
  return { keyId: keyID, team, name, admin, ending, createdAt, lastUsedAt }
}

/**
 * The server's teams, which see nothing of one another's. A call that changes something needs an
 * administrator's key, and otherwise throws `SandboxError` with the code `permission_denied`.
 */
export class Team extends Bound {
  private static begin(name: string, opts?: ConnectionOpts): Promise<Call> {
    return Call.to(this.resolveOpts(opts), `Team.${name}`)
  }

  /**
   * Makes a team, which has no key yet, and by default no limit.
   *
   * @param name 1 to 63 lower-case letters, digits, `_` and `-`.
   * @throws SandboxError With the code `already_exists`.
   */
  static async create(name: string, opts: TeamOpts = {}): Promise<TeamInfo> {
    const call = await this.begin('create', opts)
    const body = { name, ...teamFields(call, opts) }
    try {
      return await control(call, 'post', '/sandlot/v1/teams', { body }, teamOf)
    } catch (error) {
      if (!hasCode(error, 'failed_precondition')) throw error
      const details = { code: 'already_exists', hint: 'Choose another name.', statusCode: 409 }
      throw call.error(SandboxError, error.message, details)
    }
  }

  /** In name order. Any key but an administrator's sees its own team alone. */
  static async list(opts?: ConnectionOpts): Promise<TeamInfo[]> {
    const call = await this.begin('list', opts)
    return control(call, 'get', '/sandlot/v1/teams', {}, (wire) => wire.map(teamOf))
  }

  /**
   * Its limits, and what it uses of them.
   *
   * @throws TeamNotFoundError If there is none that this key may see.
   */
  static async getInfo(name: string, opts?: ConnectionOpts): Promise<TeamInfo> {
    const call = await this.begin('getInfo', opts)
    return control(call, 'get', '/sandlot/v1/teams/{team}', { path: { team: name } }, teamOf)
  }

  /** Changes what is given. A limit of null is lifted, and a lower one ends nothing. */
  static async update(name: string, opts: TeamOpts = {}): Promise<TeamInfo> {
    const call = await this.begin('update', opts)
    const request = { path: { team: name }, body: teamFields(call, opts) }
    return control(call, 'patch', '/sandlot/v1/teams/{team}', request, teamOf)
  }

  /**
   * Deletes it, with its keys, history and build cache. False if there was none.
   *
   * @throws SandboxError With the code `failed_precondition`, while it owns anything.
   */
  static async destroy(name: string, opts?: ConnectionOpts): Promise<boolean> {
    const call = await this.begin('destroy', opts)
    try {
      await control(call, 'delete', '/sandlot/v1/teams/{team}', { path: { team: name } }, noResult)
      return true
    } catch (error) {
      if (!(error instanceof TeamNotFoundError)) throw error
      // This throws if it is the team of the option that is missing.
      if (!['', name].includes(call.config.team)) {
        await control(call, 'get', '/sandlot/v1/identity', {}, noResult)
      }
      return call.mayHaveActed
    }
  }
}

/**
 * The keys of a team: the caller's own, or the one that the option `team` names. `create` and
 * `revoke` need an administrator's key.
 */
export class ApiKey extends Bound {
  private static begin(name: string, opts?: ConnectionOpts): Promise<Call> {
    return Call.to(this.resolveOpts(opts), `ApiKey.${name}`)
  }

  /**
   * Makes a key, as in `create('ci', { team: 'research' })`. Only this result has the key itself.
   *
   * @param name Says what it is for, in up to 128 characters.
   */
  static async create(name = '', opts: ApiKeyCreateOpts = {}): Promise<CreatedApiKey> {
    const call = await this.begin('create', opts)
    const body = { name, admin: opts.admin }
    return control(call, 'post', '/sandlot/v1/keys', { body }, (wire) => ({
      ...keyOf(wire),
      key: wire.key,
    }))
  }

  /** Oldest first. */
  static async list(opts: ApiKeyListOpts = {}): Promise<ApiKeyInfo[]> {
    const call = await this.begin('list', opts)
    const query = { allTeams: opts.allTeams }
    return control(call, 'get', '/sandlot/v1/keys', { query }, (wire) => wire.map(keyOf))
  }

  /** Has the key refused from its next request, whatever its team. False if there was none. */
  static async revoke(keyId: string, opts?: ConnectionOpts): Promise<boolean> {
    const call = await this.begin('revoke', opts)
    // A key must go into no URL, and false would say that it is of no more use.
    if (!/^(local$|key_)/.test(keyId)) {
      const hint = '`sandlot key list --all-teams` shows the ids, and how each key ends.'
      throw call.error(InvalidArgumentError, "revoke takes a key's id, which begins with key_", {
        hint,
      })
    }
    const path = { key_id: keyId }
    return call.removed(control(call, 'delete', '/sandlot/v1/keys/{key_id}', { path }, noResult))
  }

  /** The key that is in use, and the team that it acts for, with its limits and usage. */
  static async getIdentity(opts?: ConnectionOpts): Promise<Identity> {
    const call = await this.begin('getIdentity', opts)
    return control(call, 'get', '/sandlot/v1/identity', {}, ({ team, key }) => ({
      team: teamOf(team),
      key: keyOf(key),
    }))
  }
}
