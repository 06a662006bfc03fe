/** What the SDK returns about templates, their builds and the server's disk. */
import type { Call } from '../core/call.js'
import { dateOf, text } from '../core/connection.js'
import { control, type Wire } from '../core/control.js'
import { type PageOpts, Paginator } from '../core/paginator.js'
import { TemplateError, TemplateNotFoundError } from '../errors.js'
import { type Isolation, isolationIn } from '../sandbox/isolation.js'
import { entryOf, type LogEntry } from './logs.js'

export const HINTS = {
  no_space: "`sandlot df` shows what uses the server's disk.",
  permission_denied: 'Build one of your own from it, under another name.',
  template_not_found: 'Check the name, and any tag.',
}
export const ABOUT_TEMPLATES = {
  missing: TemplateNotFoundError,
  refusal: TemplateError,
  hints: HINTS,
}

export type TemplateBuildStatus = 'building' | 'waiting' | 'ready' | 'error'

export interface BuildInfo {
  templateId: string
  buildId: string
  name: string
  /** E2B's older word for `name`. */
  alias: string
  tags: string[]
}

/** Why a build failed. */
export interface BuildStatusReason {
  message: string
  /** `base`, a step's number, or `finalize`. */
  step?: string
  logEntries: LogEntry[]
}

export interface TemplateBuildStatusResponse {
  buildID: string
  templateID: string
  status: TemplateBuildStatus
  /** One page, from the offset. */
  logEntries: LogEntry[]
  logs: string[]
  reason?: BuildStatusReason
}

export function progressOf({
  reason,
  logEntries,
  ...rest
}: Wire['Progress']): TemplateBuildStatusResponse {
  const why = reason && { reason: { ...reason, logEntries: reason.logEntries.map(entryOf) } }
  return { ...rest, logEntries: logEntries.map(entryOf), ...why }
}

export interface TemplateTagInfo {
  buildId: string
  tags: string[]
}

export interface TemplateTag {
  tag: string
  buildId: string
  createdAt: Date
}

export interface TemplateBuildInfo {
  buildId: string
  status: TemplateBuildStatus
  tags: string[]
  cpuCount: number
  memoryMB: number
  maxCpuCount?: number
  maxMemoryMB?: number
  diskSizeMB: number
  envdVersion: string
  createdAt: Date
  updatedAt: Date
  finishedAt?: Date
  /** The least that its sandboxes have. */
  isolation: Isolation
}

function buildOf({ buildID, ...wire }: Wire['Build']): TemplateBuildInfo {
  return {
    ...wire,
    buildId: buildID,
    isolation: isolationIn(wire),
    maxCpuCount: wire.maxCpuCount ?? undefined,
    maxMemoryMB: wire.maxMemoryMB ?? undefined,
    createdAt: dateOf(wire.createdAt),
    updatedAt: dateOf(wire.updatedAt),
    finishedAt: wire.finishedAt ? dateOf(wire.finishedAt) : undefined,
  }
}

export interface TemplateInfo extends Pick<
  TemplateBuildInfo,
  'buildId' | 'cpuCount' | 'memoryMB' | 'diskSizeMB' | 'envdVersion' | 'isolation'
> {
  templateId: string
  names: string[]
  public: boolean
  /** Whether it is one of the server's own. */
  isDefault: boolean
  buildStatus: TemplateBuildStatus
  buildCount: number
  spawnCount: number
  createdAt: Date
  updatedAt: Date
  lastSpawnedAt?: Date
  /** The build that its bare name starts. */
  defaultBuild?: TemplateBuildInfo
}

export function templateOf({
  templateID,
  buildID,
  aliases,
  createdBy,
  ...wire
}: Wire['Template']): TemplateInfo {
  return {
    ...wire,
    templateId: templateID,
    buildId: buildID,
    createdAt: dateOf(wire.createdAt),
    updatedAt: dateOf(wire.updatedAt),
    lastSpawnedAt: wire.lastSpawnedAt ? dateOf(wire.lastSpawnedAt) : undefined,
    isolation: isolationIn(wire.defaultBuild),
    defaultBuild: wire.defaultBuild ? buildOf(wire.defaultBuild) : undefined,
  }
}

export interface DiskUsage {
  freeBytes: number
  totalBytes: number
  cacheBudgetBytes: number
  usage: { kind: Wire['Use']['kind']; count: number; sizeBytes: number }[]
  /** `uniqueBytes` is the part that no other template shares. */
  templates: {
    templateId: string
    name: string
    builds: number
    sizeBytes: number
    uniqueBytes: number
  }[]
}

export function diskOf(wire: Wire['Disk']): DiskUsage {
  return {
    ...wire,
    usage: wire.usage.map(({ bytes, ...rest }) => ({ ...rest, sizeBytes: bytes })),
    templates: wire.templates.map(({ templateID, bytes, ...rest }) => ({
      templateId: templateID,
      ...rest,
      sizeBytes: bytes,
    })),
  }
}

/** The path of a call that is about a whole template. */
export function untagged(call: Call, reference: string) {
  if (!text(call, reference, "a template's name").includes(':')) return { reference }
  throw call.invalid(`${reference} has a tag, but this is about the whole template`)
}

export class TemplatePaginator extends Paginator<TemplateInfo> {
  protected readonly operation = 'Template.list'
  protected override readonly telling = ABOUT_TEMPLATES

  protected page(call: Call, _: PageOpts, query: object) {
    return control(call, 'get', '/v2/templates', { query }, this.each(templateOf))
  }
}

export interface TemplateBuildListOpts extends PageOpts {
  /** Keeps those with any of these. So does `tags`. */
  statuses?: TemplateBuildStatus[]
  tags?: string[]
}

export class TemplateBuildPaginator extends Paginator<TemplateBuildInfo, TemplateBuildListOpts> {
  protected readonly operation = 'Template.listBuilds'
  protected override readonly telling = ABOUT_TEMPLATES

  constructor(
    private readonly template: string,
    opts?: TemplateBuildListOpts,
  ) {
    super(opts)
  }

  protected page(call: Call, opts: TemplateBuildListOpts, paging: object) {
    const [statuses, tags] = [opts.statuses, opts.tags].map(
      (list) => [list ?? []].flat().join() || undefined,
    )
    const request = { path: untagged(call, this.template), query: { statuses, tags, ...paging } }
    return control(call, 'get', '/templates/{reference}/builds', request, this.each(buildOf))
  }
}
