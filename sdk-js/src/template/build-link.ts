/** The requests that one operation on a build is made of. */
import { Call } from '../core/call.js'
import { noResult, readJson, send } from '../core/connection.js'
import { control, type Wire } from '../core/control.js'
import type { RequestOpts } from '../core/options.js'
import {
  BuildError,
  DockerfileSyntaxError,
  type ErrorClass,
  FileUploadError,
  TemplateNotFoundError,
} from '../errors.js'
import { isLoopback } from '../net/route.js'
import { type BuildInfo, type BuildStatusReason, HINTS, progressOf } from './info.js'
import { LogEntry, type OnLogs, printable, shown } from './logs.js'
import type { Payload } from './payload.js'
import type { Base, Recipe } from './recipe.js'

const LONGEST_POLL_SECONDS = 20
const ABANDON_MS = 5000
const TAIL = 20
const QUOTED_OUTPUT = '\n  | ' // for E2B's clients, which show only the message
const KEPT = 'Any earlier version of the template stays in use.'

export type BuildId = Pick<BuildInfo, 'templateId' | 'buildId'>

const pathOf = (build: BuildId) => ({ template: build.templateId, build_id: build.buildId })

function sizeOf(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 4)
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`
}

export class BuildLink {
  /** Its requests are made as `first` would be. */
  constructor(
    private readonly first: Call,
    private readonly onLogs?: OnLogs,
  ) {}

  private call(refusal: ErrorClass = BuildError, missing = refusal, opts?: RequestOpts): Call {
    const { config, operation, signal } = this.first
    return new Call(config, operation, opts ?? { signal }, { refusal, missing, hints: HINTS })
  }

  private note(message: string): void {
    this.onLogs?.(new LogEntry(new Date(), 'info', message))
  }

  private async sources(base: Base): Promise<string[]> {
    if (base.kind !== 'dockerfile') return []
    const call = this.call()
    const body = { text: base.text, args: base.args, target: base.target }
    try {
      return await control(call, 'post', '/sandlot/v1/dockerfiles/sources', { body }, (wire) => [
        ...wire.sources,
      ])
    } catch (error) {
      if (!(error instanceof BuildError && error.statusCode === 400)) throw error
      const [, located, line] = /^Dockerfile (line (\d+).*)/s.exec(error.message) ?? []
      const named = located ? `${base.path}, ${located}` : `${base.path}: ${error.message}`
      const failure = call.error(DockerfileSyntaxError, base.path ? named : error.message, {
        statusCode: 400,
      })
      throw Object.assign(failure, line && { line: Number(line) })
    }
  }

  private async upload(build: BuildId, payload: Payload): Promise<void> {
    const call = this.call(FileUploadError)
    const path = { template: build.templateId, files_hash: payload.hash }
    const route = '/templates/{template}/files/{files_hash}'
    if (!payload.force && (await control(call, 'get', route, { path }, (wire) => wire.present)))
      return
    this.note(`Uploading ${payload.label}: ${sizeOf(payload.size)}`)
    const { routes, apiKey } = call.config
    const headers = {
      ...call.config.headers,
      'x-api-key': apiKey,
      'content-type': 'application/octet-stream',
    }

    async function* body() {
      for await (const piece of payload.pieces(!isLoopback(routes.api.host))) {
        call.progress()
        yield piece
      }
      call.holdsOn = true // while the server stores it
      call.expectSilence()
    }

    await call.retrying(async () => {
      call.holdsOn = false
      const reply = await send(
        call,
        routes.api,
        'PUT',
        `/sandlot/v1/uploads/${payload.hash}`,
        headers,
        body(),
      )
      await readJson(call, reply, noResult)
    })
  }

  /** The files are read first, so that a missing one leaves nothing on the server. */
  async start(recipe: Recipe, body: Wire['NewBuild'] & { name: string }): Promise<BuildInfo> {
    const { planOf } = await import('./plan.js') // slow to load
    const { request, uploads } = await planOf(
      recipe,
      await this.sources(recipe.base),
      this.first.signal,
    )
    const { name } = body
    const build = await control(this.call(), 'post', '/v3/templates', { body }, (wire) => ({
      ...{ templateId: wire.templateID, buildId: wire.buildID },
      ...{ name, alias: name, tags: [...wire.tags] },
    }))
    try {
      for (const payload of uploads) await this.upload(build, payload)
      const route = '/v2/templates/{template}/builds/{build_id}'
      await control(this.call(), 'post', route, { path: pathOf(build), body: request }, noResult)
    } catch (error) {
      await this.abandon(build)
      throw error
    }
    return build
  }

  status(build: BuildId, logsOffset?: number, wait?: number) {
    const request = { path: pathOf(build), query: { logsOffset, wait } }
    return control(
      this.call(),
      'get',
      '/templates/{template}/builds/{build_id}/status',
      request,
      progressOf,
    )
  }

  private async follow(build: BuildId) {
    const wait = Math.max(
      1,
      Math.min(LONGEST_POLL_SECONDS, Math.floor(this.call().patience() / 2000)),
    )
    for (let offset = 0; ;) {
      const page = await this.status(build, offset, wait)
      const hasEnded = page.status === 'ready' || page.status === 'error'
      if (hasEnded && !(page.logEntries.length && this.onLogs)) return page
      offset += page.logEntries.length
      for (const entry of page.logEntries) this.onLogs?.(entry)
    }
  }

  private failure(reason: BuildStatusReason | undefined, hint: string, opening = ''): BuildError {
    const lines = reason?.logEntries.filter((each) => each.kind === 'output') ?? []
    const output = lines.slice(-TAIL).map(shown)
    const message =
      opening + printable(reason?.message.split(QUOTED_OUTPUT)[0] ?? 'the build failed')
    const error = this.call().error(BuildError, [message, ...output].join(QUOTED_OUTPUT), {
      code: 'build_failed',
      hint,
    })
    return Object.assign(error, { step: reason?.step, output })
  }

  /** Waits for its end. Given its recipe, it is this caller's, and is cancelled if the wait is cut short. */
  async finish(build: BuildId, recipe?: Recipe): Promise<void> {
    const { status, reason } = await this.follow(build).catch(async (error) => {
      if (recipe) await this.abandon(build)
      throw error
    })
    if (status !== 'error') return
    const origin = recipe?.steps[Number(reason?.step) - 1]?.origin
    throw this.failure(reason, origin ? `The step comes from ${origin}. ${KEPT}` : KEPT)
  }

  /** Has a ready-made template built, unless it is. Others may be waiting for that build. */
  async prepare(name: string): Promise<BuildInfo> {
    const call = this.call(BuildError, TemplateNotFoundError)
    const route = '/sandlot/v1/templates/{template}/prepare'
    const wire = await control(call, 'post', route, { path: { template: name } }, (wire) => wire)
    const build = {
      templateId: wire.templateID,
      buildId: wire.buildID,
      name,
      alias: name,
      tags: [],
    }
    if (wire.status === 'ready') return build
    this.note(`Building the template ${name}. This is done once, and takes a while.`)
    const { status, reason } = await this.follow(build)
    if (status !== 'error') return build
    const hint = `\`sandlot template logs ${name}\` shows the whole log.`
    throw this.failure(reason, hint, `the template ${name} could not be built: `)
  }

  async cancel(build: BuildId, opts?: RequestOpts): Promise<boolean> {
    const route = '/sandlot/v1/templates/{template}/builds/{build_id}/cancel'
    try {
      await control(
        this.call(BuildError, BuildError, opts),
        'post',
        route,
        { path: pathOf(build) },
        noResult,
      )
      return true
    } catch (error) {
      if (error instanceof BuildError && error.statusCode === 409) return false
      throw error
    }
  }

  private async abandon(build: BuildId): Promise<void> {
    await this.cancel(build, { requestTimeoutMs: ABANDON_MS }).catch(() => {})
  }
}
