/** The calls of `Template` that make a build, and follow or cancel it. */
import type { PathLike } from 'node:fs'
import { Call, during } from '../core/call.js'
import { control } from '../core/control.js'
import type { ConnectionOpts } from '../core/options.js'
import { TemplateNotFoundError } from '../errors.js'
import { checkedIsolation, type Isolation } from '../sandbox/isolation.js'
import { invalid, word, words } from './arguments.js'
import { TemplateFromImage } from './bases.js'
import { type BuildId, BuildLink } from './build-link.js'
import type { TemplateClass } from './builder.js'
import { asDockerfile } from './dockerfile.js'
import {
  ABOUT_TEMPLATES,
  type BuildInfo,
  TemplateBuildPaginator,
  type TemplateBuildStatusResponse,
  templateOf,
} from './info.js'
import { LogEntryEnd, LogEntryStart, type OnLogs } from './logs.js'
import { recipeOf, type Resources } from './recipe.js'

export interface FollowBuildOptions extends ConnectionOpts {
  /** Gets each entry of the log. `defaultBuildLogger()` prints them. */
  onBuildLogs?: OnLogs
}

export interface BuildOptions extends FollowBuildOptions, Resources {
  /** E2B's older place for the name. */
  alias?: string
  /** More tags for this build. */
  tags?: string[]
  /** With 'microvm', neither its steps nor its sandboxes run in a container. */
  isolation?: Isolation
  /** Runs every step afresh. */
  skipCache?: boolean
}

export interface GetBuildStatusOptions extends ConnectionOpts {
  /** How many entries of the log to skip. */
  logsOffset?: number
}

/** What `build` returned; or `name` for the newest build, `name:tag` or `name:buildId`. */
export type BuildReference = BuildId | string

const RESOURCES = ['cpuCount', 'memoryMB', 'maxCpuCount', 'maxMemoryMB', 'minFreeDiskMb'] as const

async function announced<T>(
  { onBuildLogs }: FollowBuildOptions,
  work: () => Promise<T>,
): Promise<T> {
  onBuildLogs?.(new LogEntryStart(new Date(), 'Build started'))
  try {
    return await work()
  } finally {
    onBuildLogs?.(new LogEntryEnd(new Date(), 'Build finished'))
  }
}

function named(first?: string | BuildOptions, second?: BuildOptions): BuildOptions {
  return typeof first === 'string' ? { ...second, alias: first } : (first ?? second ?? {})
}

function start(link: BuildLink, template: TemplateClass, opts: BuildOptions): Promise<BuildInfo> {
  const recipe = recipeOf(template)
  const name = opts.alias || recipe.name
  if (!name) throw invalid('the template has no name', 'Pass one to `build`.')
  const resources = Object.fromEntries(
    RESOURCES.map((key) => [key, opts[key] ?? recipe.resources[key]]),
  )
  const body = {
    name,
    tags: opts.tags?.length ? words(opts.tags, 'a tag') : undefined,
    isolation: checkedIsolation(opts.isolation) ?? recipe.isolation,
    ...resources,
  }
  return link.start({ ...recipe, force: recipe.force || Boolean(opts.skipCache) }, body)
}

async function found(call: Call, build: BuildReference): Promise<BuildId> {
  if (typeof build !== 'string') return build
  const [name = '', version] = build.split(':')
  const { templateId } = await control(
    call,
    'get',
    '/v2/templates/{reference}',
    { path: { reference: name } },
    templateOf,
  )
  const builds = new TemplateBuildPaginator(
    templateId,
    call.config.getApiParams({ signal: call.signal }),
  )
  for await (const { buildId, tags } of builds) {
    if (version === undefined || [buildId, ...tags].includes(version.toLowerCase()))
      return { templateId, buildId }
  }
  const hint = `\`sandlot template info ${name}\` lists its builds.`
  throw call.error(TemplateNotFoundError, `there is no build ${build}`, { hint })
}

export class Building extends TemplateFromImage {
  protected static begin(name: string, opts?: ConnectionOpts): Promise<Call> {
    return Call.to(this.resolveOpts(opts), `Template.${name}`, ABOUT_TEMPLATES)
  }

  private static async made(
    name: string,
    template: TemplateClass,
    opts: BuildOptions,
  ): Promise<BuildInfo> {
    const link = new BuildLink(await this.begin(name, opts), opts.onBuildLogs)
    return announced(opts, async () => {
      const build = await start(link, template, opts)
      await link.finish(build, recipeOf(template))
      return build
    })
  }

  /**
   * Builds it, and waits. A `signal` cancels the build.
   *
   * @param name `name` or `name:tag`. It leads to this build once that has succeeded. The bare name
   *   does so only if the build has no tag, or has `default`.
   * @throws BuildError If it is refused, or fails: then with the step and its last output.
   * @throws FileUploadError If a file to copy is missing or cannot be read.
   * @throws DockerfileSyntaxError With the line.
   */
  static async build(
    template: TemplateClass,
    name?: string | BuildOptions,
    options?: BuildOptions,
  ): Promise<BuildInfo> {
    return during('Template.build', () => this.made('build', template, named(name, options)))
  }

  /** As `build`, but resolves once the files are uploaded. `waitForBuild` follows it. */
  static async buildInBackground(
    template: TemplateClass,
    name?: string | BuildOptions,
    options?: BuildOptions,
  ): Promise<BuildInfo> {
    const opts = named(name, options)
    const call = await this.begin('buildInBackground', opts)
    return during(call.operation, () =>
      start(new BuildLink(call, opts.onBuildLogs), template, opts),
    )
  }

  /** Builds a ready-made template ahead of its first use, unless it is built. A `signal` ends only the wait. */
  static async prepare(name: string, opts: FollowBuildOptions = {}): Promise<BuildInfo> {
    const link = new BuildLink(await this.begin('prepare', opts), opts.onBuildLogs)
    return announced(opts, () => link.prepare(name))
  }

  /** Adds a template that `exportTo` wrote, by default under the name that it had. It fails as `build` does. */
  static async importFrom(
    path: PathLike,
    opts: FollowBuildOptions & { name?: string; tags?: string[]; isolation?: Isolation } = {},
  ): Promise<BuildInfo> {
    return during('Template.importFrom', async () => {
      const template = new TemplateFromImage().fromArchive(path)
      const had = await (await import('./exported.js')).nameIn(word(path, 'path'))
      Object.assign(recipeOf(template).base, { asIs: true })
      return this.made('importFrom', template, { ...opts, alias: opts.name ?? had })
    })
  }

  /** Its status now, and one page of its log. */
  static async getBuildStatus(
    build: BuildReference,
    opts?: GetBuildStatusOptions,
  ): Promise<TemplateBuildStatusResponse> {
    const call = await this.begin('getBuildStatus', opts)
    return new BuildLink(call).status(await found(call, build), opts?.logsOffset)
  }

  /**
   * Gives a build's log from its start until it ends. A `signal` ends only the wait.
   *
   * @throws BuildError If it failed or was cancelled.
   */
  static async waitForBuild(
    build: BuildReference,
    opts: FollowBuildOptions = {},
  ): Promise<BuildId> {
    const call = await this.begin('waitForBuild', opts)
    const id = await found(call, build)
    await announced(opts, () => new BuildLink(call, opts.onBuildLogs).finish(id))
    return id
  }

  /** Stops a build. False if it had already succeeded. */
  static async cancelBuild(build: BuildReference, opts?: ConnectionOpts): Promise<boolean> {
    const call = await this.begin('cancelBuild', opts)
    return new BuildLink(call).cancel(await found(call, build))
  }

  /**
   * The request that starts its build, with any registry's credentials. It lacks the hash of a
   * Dockerfile's context, since the server says what is in that.
   *
   * @param computeHashes False reads no file, and leaves the hashes out.
   */
  static async toJSON(template: TemplateClass, computeHashes = true): Promise<string> {
    return during('Template.toJSON', async () => {
      const { planOf } = await import('./plan.js')
      const recipe = recipeOf(template)
      const { request } = await planOf(computeHashes ? recipe : { ...recipe, steps: [] }, [])
      if (!computeHashes)
        request.steps = recipe.steps.map(({ type, args, force }) => ({ type, args, force }))
      return JSON.stringify(request, undefined, 2)
    })
  }

  /** Its steps as a Dockerfile, which has no place for a ready command. */
  static toDockerfile(template: TemplateClass): string {
    return asDockerfile(recipeOf(template))
  }
}
