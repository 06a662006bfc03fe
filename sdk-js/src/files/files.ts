/** `sandbox.files`. */
import { type Call, isFound } from '../core/call.js'
import { asBytes, query, readJson, text } from '../core/connection.js'
import { control } from '../core/control.js'
import { hasCode } from '../core/failures.js'
import type { Link } from '../core/link.js'
import { checkedHeaders, type RequestOpts } from '../core/options.js'
import { FileNotFoundError, SandboxNotRunningError } from '../errors.js'
import type { components } from '../gen/content.js'
import { Filesystem as Service } from '../gen/filesystem_pb.js'
import type { Body, Headers } from '../net/reply.js'
import { read } from './downloads.js'
import { entryOf } from './entries.js'
import type * as types from './types.js'
import { FileType } from './types.js'
import { deliver, fitsInForm, formOf, holding, isStreamed, PIECE } from './uploads.js'
import { type OnEvent, WatchHandle } from './watch.js'

const FILES_PER_FORM = 1000

type Opts = types.FilesystemRequestOpts

const written = (wire: components['schemas']['Written'][]): types.WriteInfo[] =>
  wire.map((each) => ({ ...each, type: FileType.FILE }))

/**
 * A sandbox's files. Calls act as root. Every call throws `SandboxNotRunningError` once the sandbox
 * has ended, and `FileNotFoundError` for a path that must exist and does not.
 */
export class Filesystem {
  /** @internal */
  constructor(private readonly link: Link) {}

  private call(name: string, opts: RequestOpts | undefined, ...paths: string[]): Call {
    const call = this.link.call(`files.${name}`, opts, { missing: FileNotFoundError })
    paths.forEach((path) => text(call, path, 'a path'))
    return call
  }

  /** Reads a file, by default as text. */
  async read<Format extends keyof types.ReadFormats = 'text'>(
    path: string,
    opts: types.FilesystemReadOpts & { format?: Format } = {},
  ): Promise<types.ReadFormats[Format]> {
    const call = this.call('read', opts, path)
    const target = `/files${query(call, { path, username: opts.user })}`
    return (await read(this.link.send, call, target, opts)) as types.ReadFormats[Format]
  }

  private async post(
    call: Call,
    path: string | undefined,
    opts: types.FilesystemWriteOpts,
    headers: Headers,
    body: Body,
  ) {
    const labels = Object.entries(opts.metadata ?? {})
    const fields = Object.fromEntries(labels.map(([key, value]) => [`X-Metadata-${key}`, value]))
    const all = { ...call.checking(() => checkedHeaders(fields)), ...headers }
    const target = `/files${query(call, { path, username: opts.user })}`
    return readJson(call, await this.link.send(call, 'POST', target, all, body), written)
  }

  private upload(name: string, { path, data }: types.WriteEntry, opts: types.FilesystemWriteOpts) {
    const call = this.call(name, opts, path)
    const headers: Headers = { 'content-type': 'application/octet-stream' }
    if (opts.gzip) headers['content-encoding'] = 'gzip'
    return deliver(call, data, opts.gzip, (body) => this.post(call, path, opts, headers, body))
  }

  /**
   * Writes a file, and the folders above it. If that fails, the file is left as it was. From 1 MiB
   * up it is streamed, and a stream is then not retried; bytes and a Blob are.
   *
   * @throws NotEnoughSpaceError If the sandbox's disk is full.
   * @throws InvalidArgumentError If the path is a folder.
   */
  write(
    path: string,
    data: types.UploadData,
    opts?: types.FilesystemWriteOpts,
  ): Promise<types.WriteInfo>
  /** As `writeFiles`. */
  write(files: types.WriteEntry[], opts?: types.FilesystemWriteOpts): Promise<types.WriteInfo[]>
  async write(
    path: string | types.WriteEntry[],
    data?: unknown,
    opts: types.FilesystemWriteOpts = {},
  ) {
    if (Array.isArray(path)) return this.writeFiles(path, data as types.FilesystemWriteOpts)
    const file = { path, data: data as types.UploadData }
    return (await holding([data], () => this.upload('write', file, opts)))[0]
  }

  /** Writes files in order. Small ones share requests. If one fails, those before it stay written. */
  async writeFiles(
    files: types.WriteEntry[],
    opts: types.FilesystemWriteOpts = {},
  ): Promise<types.WriteInfo[]> {
    const first = this.call('writeFiles', opts)
    if (!Array.isArray(files)) throw first.invalid('files must be a list of { path, data }')
    const sources = files.map((each) => each?.data)
    return holding(sources, () => this.uploadAll(first, files, opts))
  }

  private async uploadAll(first: Call, files: types.WriteEntry[], opts: types.FilesystemWriteOpts) {
    const results: types.WriteInfo[] = []
    const form: [string, Uint8Array][] = []
    let room = PIECE

    const flush = async () => {
      if (!form.length) return
      const call = this.call('writeFiles', opts)
      const { body, type } = formOf(form.splice(0))
      const once = () => this.post(call, undefined, opts, { 'content-type': type }, body)
      results.push(...(await call.retrying(once)))
      room = PIECE
    }

    for (const file of files) {
      const path = text(first, file?.path, 'a path')
      const data = isStreamed(file.data) ? file.data : asBytes(first, file.data)
      if (data instanceof Uint8Array && data.length < PIECE && !opts.gzip && fitsInForm(path)) {
        if (data.length >= room || form.length === FILES_PER_FORM) await flush()
        form.push([path, data])
        room -= data.length
      } else {
        await flush()
        results.push(...(await this.upload('writeFiles', { path, data }, opts)))
      }
    }
    await flush()
    return results
  }

  /**
   * Lists a folder in name order, each folder before its content. As in E2B, dangling links, FIFOs,
   * sockets and devices are left out.
   *
   * @throws InvalidArgumentError If it is not a folder, or there are over 100,000 entries.
   */
  async list(path: string, opts: types.FilesystemListOpts = {}): Promise<types.EntryInfo[]> {
    const call = this.call('list', opts, path)
    const depth = opts.depth ?? 1
    if (depth < 1) throw call.invalid('depth should be at least one')
    const { entries } = await this.link.unary(
      call,
      Service.method.listDir,
      { path, depth },
      opts.user,
    )
    return entries.filter((each) => each.type).map(entryOf)
  }

  private async stat(name: string, path: string, opts?: Opts): Promise<types.EntryInfo> {
    const call = this.call(name, opts, path)
    return entryOf((await this.link.unary(call, Service.method.stat, { path }, opts?.user)).entry)
  }

  /** Whether anything has this path, a dangling link included. */
  async exists(path: string, opts?: Opts): Promise<boolean> {
    return isFound(this.stat('exists', path, opts), FileNotFoundError)
  }

  /** Describes a file, folder or link. */
  async getInfo(path: string, opts?: Opts): Promise<types.EntryInfo> {
    return this.stat('getInfo', path, opts)
  }

  /** Removes a file, or a folder with all that is in it. A missing path is no error. */
  async remove(path: string, opts?: Opts): Promise<void> {
    await this.link.unary(
      this.call('remove', opts, path),
      Service.method.remove,
      { path },
      opts?.user,
    )
  }

  /** Moves a file or folder, making the folders above `newPath` and replacing a file there. */
  async rename(oldPath: string, newPath: string, opts?: Opts): Promise<types.EntryInfo> {
    const call = this.call('rename', opts, oldPath, newPath)
    const request = { source: oldPath, destination: newPath }
    return entryOf((await this.link.unary(call, Service.method.move, request, opts?.user)).entry)
  }

  private async make(name: string, path: string, opts?: Opts): Promise<boolean> {
    try {
      await this.link.unary(
        this.call(name, opts, path),
        Service.method.makeDir,
        { path },
        opts?.user,
      )
      return true
    } catch (error) {
      if (hasCode(error, 'already_exists')) return false
      throw error
    }
  }

  /** Makes a folder and those above it. False if it existed. */
  async makeDir(path: string, opts?: Opts): Promise<boolean> {
    return this.make('makeDir', path, opts)
  }

  /**
   * Reports each change in a folder once, across broken connections too: to `onEvent`, or without
   * one, to a `for await` loop over the handle.
   */
  watchDir(path: string, onEvent: OnEvent, opts?: types.WatchOpts): Promise<WatchHandle>
  watchDir(path: string, opts?: types.WatchOpts): Promise<WatchHandle>
  async watchDir(path: string, second?: OnEvent | types.WatchOpts, third?: types.WatchOpts) {
    const onEvent = typeof second === 'function' ? second : undefined
    const opts = (typeof second === 'function' ? third : (second ?? third)) ?? {}
    const call = this.call('watchDir', opts, path)
    const timeoutMs = call.milliseconds(opts.timeoutMs ?? 60_000, 'timeoutMs')
    const request = { path, recursive: opts.recursive, includeEntry: opts.includeEntry }
    const { watcherId } = await this.link.unary(
      call,
      Service.method.createWatcher,
      request,
      opts.user,
    )
    return new WatchHandle(this.link, watcherId, onEvent, { ...opts, timeoutMs })
  }

  /**
   * What has been added, changed and deleted under `path` since the sandbox began, by path. An added
   * folder comes with all its content, and a deleted one alone. `/dev`, `/proc` and `/sys` are left out.
   *
   * @throws InvalidArgumentError If there are over 100,000 changes.
   */
  async changes(path = '/', opts?: Opts): Promise<types.FileChange[]> {
    return control(
      this.link.call('files.changes', opts, { missing: SandboxNotRunningError }),
      'get',
      '/sandlot/v1/sandboxes/{sandbox_id}/changes',
      { path: { sandbox_id: this.link.sandboxId }, query: { path, username: opts?.user } },
      (wire) =>
        wire.map(({ path, kind, type }) => ({
          path,
          kind,
          type: type === 'other' ? undefined : (type as FileType),
        })),
    )
  }

  /**
   * Copies a local folder's content into `path`, with its modes, times and symlinks, merging it with
   * what is there. The template's `tar` writes it, with `user`'s rights.
   */
  async uploadDir(
    localPath: string,
    path: string,
    opts: types.UploadDirOpts = {},
  ): Promise<types.TransferResult> {
    const folders = await import('./folders.js') // slow to load
    const call = this.call('uploadDir', opts, localPath, path)
    const archive = await folders.survey(call, localPath, opts)
    await this.make('uploadDir', path, opts)
    return folders.upload(this.link, call, archive, path, opts)
  }

  /**
   * Copies a folder's content into `localPath` in the same way, once all has arrived. Whatever the
   * sandbox sends, nothing is written outside `localPath`, and no setuid bit or device is made.
   * Symlinks are copied as they are, so they can lead anywhere.
   */
  async downloadDir(
    path: string,
    localPath: string,
    opts: types.DownloadDirOpts = {},
  ): Promise<types.TransferResult> {
    const folders = await import('./folders.js')
    await this.stat('downloadDir', path, opts)
    return folders.download(
      this.link,
      this.call('downloadDir', opts, localPath),
      path,
      localPath,
      opts,
    )
  }
}
