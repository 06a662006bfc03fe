/** What a cell gives. */
/* eslint-disable @typescript-eslint/no-explicit-any -- JSON, as programs written for E2B use it */
import { writeFile } from 'node:fs/promises'
import { extname } from 'node:path'
import { localFailure } from '../core/local.js'
import { InvalidArgumentError, SandboxError } from '../errors.js'
import type { ChartTypes } from './charts.js'

export const TEXTS = [
  'text',
  'html',
  'markdown',
  'svg',
  'png',
  'jpeg',
  'pdf',
  'latex',
  'javascript',
] as const
const FORMATS = [...TEXTS, 'json', 'data', 'chart'] as const
const IN_BASE64 = ['png', 'jpeg', 'pdf']
const SUFFIXES = new Map(
  Object.entries({ txt: 'text', md: 'markdown', jpg: 'jpeg', tex: 'latex', js: 'javascript' }),
)

export type MIMEType = string
export type RawData = Record<MIMEType, any> & { data: any; chart: any }

type ResultJson = { [Name in (typeof FORMATS)[number]]: Result[Name] } & { extra?: Result['extra'] }

/** A piece of a cell's output, as `onStdout` and `onStderr` get it. */
export class OutputMessage {
  constructor(
    /** With its line breaks. It may be several lines, or part of one. */
    readonly line: string,
    /** Nanoseconds since 1970. */
    readonly timestamp: number,
    /** Whether it is from stderr. */
    readonly error: boolean,
  ) {}

  toString(): string {
    return this.line
  }
}

/** What the cell's code threw. It is returned, not thrown. */
export class ExecutionError {
  constructor(
    public name: string,
    public value: string,
    public traceback: string,
  ) {}
}

/** One thing that a cell displayed, in each of its formats. Images and PDFs are in base64. */
export class Result {
  declare readonly text?: string
  declare readonly html?: string
  declare readonly markdown?: string
  declare readonly svg?: string
  declare readonly png?: string
  declare readonly jpeg?: string
  declare readonly pdf?: string
  declare readonly latex?: string
  declare readonly javascript?: string
  /** The value itself, not its text. */
  declare readonly json?: any
  /** A DataFrame's columns. */
  declare readonly data?: Record<string, unknown>
  declare readonly chart?: ChartTypes
  /** Other formats, such as Plotly's, by media type. */
  readonly extra: Record<MIMEType, any>
  /** As the server sent it. */
  declare readonly raw: RawData

  constructor(
    raw: RawData,
    /** Whether it is the value of the cell's last expression. */
    readonly isMainResult: boolean,
  ) {
    for (const name of FORMATS)
      if (raw[name] != null) Object.assign(this, { [name]: raw[name] as unknown })
    this.extra = { ...(raw.extra as object) }
    Object.defineProperty(this, 'raw', { value: raw })
  }

  /** The formats that it has. As in E2B, `text` and `chart` are not named. */
  formats(): string[] {
    const named = FORMATS.filter((name) => name !== 'text' && name !== 'chart' && this[name])
    return [...named, ...Object.keys(this.extra)]
  }

  /** One format, as a file would hold it. */
  toBytes(format = 'png'): Uint8Array {
    const { extra, ...own } = this.toJSON()
    const all = new Map(Object.entries<unknown>({ ...extra, ...own }))
    const value = all.get(format)
    if (value === undefined) {
      const hint = `It has ${[...all.keys()].join(', ') || 'no formats'}.`
      throw new InvalidArgumentError(`this result has no ${JSON.stringify(format)}`, {
        hint,
        operation: 'Result.toBytes',
      })
    }
    if (typeof value !== 'string' || format === 'json') return Buffer.from(JSON.stringify(value))
    return Buffer.from(value, IN_BASE64.includes(format) ? 'base64' : 'utf8')
  }

  /** Writes a local file, in the format that its suffix names: `result.save('chart.png')`. */
  async save(path: string): Promise<void> {
    const suffix = extname(path).slice(1).toLowerCase()
    await writeFile(path, this.toBytes(SUFFIXES.get(suffix) ?? suffix)).catch((cause: Error) => {
      throw new SandboxError(cause.message, { ...localFailure(cause), operation: 'Result.save' })
    })
  }

  toJSON(): ResultJson {
    const own = FORMATS.filter((name) => name in this).map((name) => [name, this[name]] as const)
    const { extra } = this
    const more = Object.keys(extra).length > 0 && { extra }
    return { ...Object.fromEntries(own), ...more } as ResultJson
  }
}

export interface Logs {
  stdout: string[]
  stderr: string[]
}

export class Execution {
  constructor(
    public results: Result[] = [],
    public logs: Logs = { stdout: [], stderr: [] },
    public error?: ExecutionError,
    public executionCount?: number,
  ) {}

  /** Of the cell's last expression. */
  get text(): string | undefined {
    return this.results.find((each) => each.isMainResult)?.text
  }

  toJSON(): Pick<Execution, 'results' | 'logs' | 'error'> {
    return { results: this.results, logs: this.logs, error: this.error }
  }
}
