/** What sandboxes are made from. */
import type { PathLike } from 'node:fs'
import { isFound } from '../core/call.js'
import { dateOf, noResult, segment, send } from '../core/connection.js'
import { control } from '../core/control.js'
import type { ConnectionOpts } from '../core/options.js'
import type { PageOpts } from '../core/paginator.js'
import { TemplateError, TemplateNotFoundError } from '../errors.js'
import type { TransferProgress } from '../files/types.js'
import { word, words, type Words } from './arguments.js'
import type { TemplateOptions } from './bases.js'
import { Building } from './building.js'
import * as info from './info.js'

/**
 * An instance begins a template, and the class builds and manages them. Calls about a stored one
 * take its name or id, and throw `TemplateNotFoundError`, or `TemplateError` for other refusals.
 */
export class TemplateBase extends Building {
  static list(opts?: PageOpts): info.TemplatePaginator {
    return new info.TemplatePaginator(this.resolveOpts(opts))
  }

  /** Lists a template's builds, newest first. */
  static listBuilds(name: string, opts?: info.TemplateBuildListOpts): info.TemplateBuildPaginator {
    return new info.TemplateBuildPaginator(name, this.resolveOpts(opts))
  }

  /** Its names, counts and times, and its default build. */
  static async getInfo(name: string, opts?: ConnectionOpts): Promise<info.TemplateInfo> {
    const call = await this.begin('getInfo', opts)
    return control(
      call,
      'get',
      '/v2/templates/{reference}',
      { path: info.untagged(call, name) },
      info.templateOf,
    )
  }

  /** Whether a template has that name. */
  static async exists(name: string, opts?: ConnectionOpts): Promise<boolean> {
    const call = await this.begin('exists', opts)
    const lookup = control(call, 'get', '/templates/aliases/{name}', { path: { name } }, noResult)
    return isFound(lookup, TemplateNotFoundError).catch((error) => {
      if (error instanceof TemplateError && error.statusCode === 403) return true // it is another team's
      throw error
    })
  }

  /** E2B's older name for `exists`. */
  static async aliasExists(alias: string, opts?: ConnectionOpts): Promise<boolean> {
    return this.exists(alias, opts)
  }

  /** Deletes it, with all its builds, unless sandboxes use it. False if there was none. */
  static async delete(name: string, opts?: ConnectionOpts): Promise<boolean> {
    const call = await this.begin('delete', opts)
    return call.removed(
      control(
        call,
        'delete',
        '/templates/{reference}',
        { path: info.untagged(call, name) },
        noResult,
      ),
    )
  }

  /**
   * Gives tags to the build that `name`, `name:tag` or `name:buildId` leads to. A tag that another
   * build has is moved. The tag `default` is what the bare name starts.
   */
  static async assignTags(
    target: string,
    tags: Words,
    opts?: ConnectionOpts,
  ): Promise<info.TemplateTagInfo> {
    const call = await this.begin('assignTags', opts)
    const body = call.checking(() => ({
      target: word(target, 'target'),
      tags: words(tags, 'tags'),
    }))
    return control(call, 'post', '/templates/tags', { body }, (wire) => ({
      buildId: wire.buildID,
      tags: wire.tags,
    }))
  }

  /** Removes tags, other than `default`. */
  static async removeTags(name: string, tags: Words, opts?: ConnectionOpts): Promise<void> {
    const call = await this.begin('removeTags', opts)
    const body = call.checking(() => ({ name: word(name, 'name'), tags: words(tags, 'tags') }))
    await control(call, 'delete', '/templates/tags', { body }, noResult)
  }

  /** Its tags, each with its build. */
  static async getTags(name: string, opts?: ConnectionOpts): Promise<info.TemplateTag[]> {
    const call = await this.begin('getTags', opts)
    return control(
      call,
      'get',
      '/templates/{reference}/tags',
      { path: info.untagged(call, name) },
      (wire) =>
        wire.map(({ tag, buildID, createdAt }) => ({
          tag,
          buildId: buildID,
          createdAt: dateOf(createdAt),
        })),
    )
  }

  private static async setPublic(name: string, isPublic: boolean, opts?: ConnectionOpts) {
    const call = await this.begin(isPublic ? 'publish' : 'unpublish', opts)
    const request = { path: info.untagged(call, name), body: { public: isPublic } }
    return control(call, 'patch', '/v2/templates/{reference}', request, (wire) => [...wire.names])
  }

  /** Lets the server's other teams use it. Gives the names by which they can. */
  static async publish(name: string, opts?: ConnectionOpts): Promise<string[]> {
    return this.setPublic(name, true, opts)
  }

  /** Keeps it to this team again. */
  static async unpublish(name: string, opts?: ConnectionOpts): Promise<void> {
    await this.setPublic(name, false, opts)
  }

  /**
   * Writes `name` or `name:tag` to a file, as an OCI archive for `importFrom`. The file is replaced
   * once all has arrived. A broken download starts again.
   */
  static async exportTo(
    name: string,
    path: PathLike,
    opts?: ConnectionOpts & { onProgress?: (progress: TransferProgress) => unknown },
  ): Promise<void> {
    const { replacing } = await import('./exported.js')
    const call = await this.begin('exportTo', opts)
    const { config } = call
    const target = `/sandlot/v1/templates/${segment(call, name, "a template's name")}/export`
    call.holdsOn = true
    call.expectSilence()
    await replacing(
      call,
      call.checking(() => word(path, 'path')),
      (file) =>
        call.retrying(async () => {
          await file.truncate()
          const reply = await send(call, config.routes.api, 'GET', target, {
            ...config.headers,
            'x-api-key': config.apiKey,
          })
          try {
            for (let bytes = 0, piece; (piece = await reply.read()); call.progress()) {
              await file.appendFile(piece)
              bytes += piece.length
              await call.awaiting(opts?.onProgress?.({ bytes }))
            }
          } finally {
            reply.close()
          }
        }),
    )
  }

  /** What uses the server's disk, by kind and by template. */
  static async getDiskUsage(opts?: ConnectionOpts): Promise<info.DiskUsage> {
    return control(
      await this.begin('getDiskUsage', opts),
      'get',
      '/sandlot/v1/disk',
      {},
      info.diskOf,
    )
  }

  /** Drops the cached steps and images that no template uses. Gives the bytes freed. */
  static async clearBuildCache(opts?: ConnectionOpts): Promise<number> {
    const call = await this.begin('clearBuildCache', opts)
    return control(call, 'delete', '/sandlot/v1/build-cache', {}, (wire) => wire.freedBytes)
  }
}

type Callable = typeof TemplateBase & ((options?: TemplateOptions) => TemplateBase)

/** As in E2B, the class is called without `new`. */
export function callable(kind: typeof TemplateBase): Callable {
  return new Proxy(kind, {
    apply: (_, __, [options]: [TemplateOptions?]) => new kind(options),
  }) as Callable
}

/**
 * ```ts
 * await Template.build(Template().fromBaseImage().pipInstall('requests'), 'scraper')
 * ```
 */
export const Template = callable(TemplateBase)
