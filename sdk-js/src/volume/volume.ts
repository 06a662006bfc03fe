/** Storage that outlives sandboxes. */
import { Call, isFound } from '../core/call.js'
import { Bound } from '../core/config.js'
import * as connection from '../core/connection.js'
import { control } from '../core/control.js'
import { hasCode } from '../core/failures.js'
import { type ConnectionOpts, lasting, merged } from '../core/options.js'
import { VolumeError, VolumeNotFoundError, VolumePathNotFoundError } from '../errors.js'
import { read } from '../files/downloads.js'
import type { ReadFormats, UploadData } from '../files/types.js'
import { deliver, holding } from '../files/uploads.js'
import * as types from './types.js'

const ABOUT_VOLUMES = {
  missing: VolumeNotFoundError,
  refusal: VolumeError,
  hints: {
    no_space: "Free some of the server's disk.",
    already_exists: 'Choose another name, or get that one with `Volume.connect`.',
  },
}
const ABOUT_CONTENT = {
  missing: VolumePathNotFoundError,
  refusal: VolumeError,
  hints: {
    no_space: 'Remove some files, or make another volume with a larger `sizeMB`.',
    unauthenticated: 'Get the volume again with `Volume.connect`, which fetches its token.',
  },
}

type Entry = Promise<types.VolumeEntryStat>
type WriteOpts = types.VolumeWriteOpts & types.VolumeApiOpts

const attributes = ({ uid, gid, mode, force }: types.VolumeWriteOpts) => ({ uid, gid, mode, force })

/**
 * A folder that sandboxes mount, and that outlives them. Get one from `create` or `connect`.
 *
 * Static calls are about volumes, and take a name wherever they take an id. A volume's own calls
 * are about its files, need no sandbox, and throw `VolumePathNotFoundError` for a missing path.
 * Other refusals are `VolumeError`, whose `code` says why.
 */
export class Volume extends Bound {
  readonly #token: string
  #opts: ConnectionOpts

  /** For a program that has been given a volume's token, and no API key. */
  constructor(
    readonly volumeId: string,
    readonly name: string,
    token: string,
    readonly domain?: string,
    readonly debug?: boolean,
    proxy?: string,
    opts?: ConnectionOpts,
  ) {
    super()
    this.#token = token
    this.#opts = lasting(new.target.resolveOpts({ ...opts, ...lasting({ domain, debug, proxy }) }))
  }

  get proxy(): string | undefined {
    return this.#opts.proxy
  }

  /** Opens its content, and nothing else. */
  get token(): string {
    return this.#token
  }

  private static begin(name: string, opts?: ConnectionOpts): Promise<Call> {
    return Call.to(this.resolveOpts(opts), `Volume.${name}`, ABOUT_VOLUMES)
  }

  private static opened(call: Call, wire: { volumeID: string; name: string; token: string }) {
    const { domain, proxy } = call.config
    const volume = new this(wire.volumeID, wire.name, wire.token, domain, undefined, proxy)
    volume.#opts = call.config.getApiParams()
    return volume
  }

  /**
   * Makes an empty volume. A retry never makes a second.
   *
   * @param name 1 to 128 letters, digits, `_` and `-`.
   * @param opts `sizeMB` is the most that it can hold. By default the server's `volume_mb`.
   * @throws VolumeError With the code `already_exists` or `invalid_argument`.
   */
  static async create<V extends typeof Volume>(
    this: V,
    name: string,
    opts?: ConnectionOpts & { sizeMB?: number },
  ): Promise<InstanceType<V>> {
    const call = await this.begin('create', opts)
    const body = { name, sizeMB: opts?.sizeMB }
    return control(
      call,
      'post',
      '/volumes',
      { body },
      (wire) => this.opened(call, wire) as InstanceType<V>,
    )
  }

  static async connect<V extends typeof Volume>(
    this: V,
    volume: string,
    opts?: ConnectionOpts,
  ): Promise<InstanceType<V>> {
    const call = await this.begin('connect', opts)
    const path = { volume }
    return control(
      call,
      'get',
      '/volumes/{volume}',
      { path },
      (wire) => this.opened(call, wire) as InstanceType<V>,
    )
  }

  /** A volume's token, size and use, and the sandboxes that mount it. */
  static async getInfo(volume: string, opts?: ConnectionOpts): Promise<types.VolumeAndToken> {
    const call = await this.begin('getInfo', opts)
    return control(call, 'get', '/volumes/{volume}', { path: { volume } }, types.detailOf)
  }

  /** All the volumes, by name. */
  static async list(opts?: ConnectionOpts): Promise<types.VolumeInfo[]> {
    return control(await this.begin('list', opts), 'get', '/volumes', {}, (wire) =>
      wire.map(types.infoOf),
    )
  }

  /**
   * Deletes a volume and its content. False if there was none.
   *
   * @throws VolumeError If a sandbox mounts it, even a paused one.
   */
  static async destroy(volume: string, opts?: ConnectionOpts): Promise<boolean> {
    const call = await this.begin('destroy', opts)
    return call.removed(
      control(call, 'delete', '/volumes/{volume}', { path: { volume } }, connection.noResult),
    )
  }

  /** The way to one path, for one call. */
  private async reach(
    name: string,
    resource: string,
    path: string,
    opts?: types.VolumeApiOpts,
    more = {},
  ) {
    const token = opts?.token ?? this.#token
    const options = merged(this.#opts, opts)
    const call = await Call.to(
      { ...options, apiKey: token || options.apiKey },
      `Volume.${name}`,
      ABOUT_CONTENT,
    )
    const { config } = call
    const credential = token ? { authorization: `Bearer ${token}` } : { 'x-api-key': config.apiKey }
    const volume = connection.segment(call, this.volumeId, "a volume's id")
    const query = connection.query(call, { path: connection.text(call, path, 'a path'), ...more })
    const target = `/volumecontent/${volume}/${resource}${query}`
    const send: connection.Sender = (call, method, target, headers, body) => {
      const all = Object.assign({}, config.headers, credential, headers)
      return connection.send(call, config.routes.api, method, target, all, body)
    }
    const ask = <Wire, T>(method: string, parse: (wire: Wire) => T, json?: object) => {
      const body = json && connection.asJson(call, json)
      const headers = body && { 'content-type': 'application/json' }
      return call.retrying(async () =>
        connection.readJson(call, await send(call, method, target, headers, body), parse),
      )
    }
    return { call, target, send, ask }
  }

  /** A folder's entries, by path, to `depth` levels: 1. */
  async list(
    path: string,
    opts?: types.VolumeApiOpts & { depth?: number },
  ): Promise<types.VolumeEntryStat[]> {
    const { ask } = await this.reach('list', 'dir', path, opts, { depth: opts?.depth })
    return ask('GET', (wire: Parameters<typeof types.entryOf>[0][]) => wire.map(types.entryOf))
  }

  /** Describes a file, folder or symlink. */
  async getInfo(path: string, opts?: types.VolumeApiOpts): Entry {
    return (await this.reach('getInfo', 'path', path, opts)).ask('GET', types.entryOf)
  }

  async exists(path: string, opts?: types.VolumeApiOpts): Promise<boolean> {
    return isFound(this.getInfo(path, opts), VolumePathNotFoundError)
  }

  /** Makes a folder, by default `user`'s and with the mode 0o755. */
  async makeDir(path: string, opts: WriteOpts = {}): Entry {
    const { call, ask } = await this.reach('makeDir', 'dir', path, opts, attributes(opts))
    try {
      return await ask('POST', types.entryOf)
    } catch (error) {
      if (opts.force || !(hasCode(error, 'already_exists') && call.mayHaveActed)) throw error
      return this.makeDir(path, { ...opts, force: true }) // an earlier try made it
    }
  }

  /** Changes an owner, a group or a mode. What is left out stays as it is. */
  async updateMetadata(
    path: string,
    { uid, gid, mode }: types.VolumeMetadataOpts,
    opts?: types.VolumeApiOpts,
  ): Entry {
    const { ask } = await this.reach('updateMetadata', 'path', path, opts)
    return ask('PATCH', types.entryOf, { uid, gid, mode })
  }

  /** Reads a file, by default as text. */
  async readFile<Format extends keyof ReadFormats = 'text'>(
    path: string,
    opts: types.VolumeReadOpts & { format?: Format } = {},
  ): Promise<ReadFormats[Format]> {
    const { call, target, send } = await this.reach('readFile', 'file', path, opts)
    return (await read(send, call, target, opts)) as ReadFormats[Format]
  }

  /**
   * Writes a file, by default `user`'s and with the mode 0o644. It appears whole or not at all.
   *
   * @throws VolumeError With the code `already_exists`, or `no_space` if the volume is full.
   */
  async writeFile(path: string, data: UploadData, opts: WriteOpts = {}): Entry {
    return holding([data], async () => {
      const more = attributes(opts)
      const { call, target, send } = await this.reach('writeFile', 'file', path, opts, more)
      const headers = { 'content-type': 'application/octet-stream' }
      return deliver(call, data, false, async (body) =>
        connection.readJson(call, await send(call, 'PUT', target, headers, body), types.entryOf),
      )
    })
  }

  /** Removes a file, or a folder with all that is in it. */
  async remove(path: string, opts?: types.VolumeApiOpts): Promise<void> {
    const { call, ask } = await this.reach('remove', 'path', path, opts)
    await ask('DELETE', connection.noResult).catch((error) => {
      if (!(error instanceof VolumePathNotFoundError && call.mayHaveActed)) throw error
    })
  }
}
