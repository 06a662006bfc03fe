/** A build's log. */
import { dateOf } from '../core/connection.js'
import type { Wire } from '../core/control.js'
import { InvalidArgumentError } from '../errors.js'

const LEVELS = ['debug', 'info', 'warn', 'error'] as const
// ECMA-48's control sequences and system commands. Node's own pattern takes text with them.
// eslint-disable-next-line no-control-regex
const ESCAPES = /\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)/g
const MARKS = { step: '', cached: '  CACHED', output: '  | ', note: '  ' }

export type LogEntryLevel = (typeof LEVELS)[number]
/** A `step` begins, that step was `cached`, a line of its `output`, or a `note`. */
export type LogEntryKind = keyof typeof MARKS
export type OnLogs = (entry: LogEntry) => void

/** Spells out what a terminal would obey or hide: controls, line breaks, bidi overrides. */
export function printable(text: string): string {
  const spelt = (each: string) => `\\u{${each.codePointAt(0)?.toString(16)}}`
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, spelt)
}

/** As one harmless line. Of a progress bar, only the last state. */
export function shown({ message }: LogEntry): string {
  const line = message.trimEnd()
  return printable(line.slice(line.lastIndexOf('\r') + 1).replaceAll('\t', '    '))
}

export class LogEntry {
  /** Without colours. It can hold other control characters. */
  readonly message: string

  constructor(
    readonly timestamp: Date,
    readonly level: LogEntryLevel,
    message: string,
    readonly kind: LogEntryKind = 'note',
  ) {
    this.message = message.replace(ESCAPES, '')
  }

  toString(): string {
    return `[${this.timestamp.toISOString()}] [${this.level}] ${shown(this)}`
  }
}

/** The first that `build` gives. */
export class LogEntryStart extends LogEntry {
  constructor(timestamp: Date, message: string) {
    super(timestamp, 'debug', message)
  }
}

/** The last that `build` gives, however it ends. */
export class LogEntryEnd extends LogEntry {
  constructor(timestamp: Date, message: string) {
    super(timestamp, 'debug', message)
  }
}

export function entryOf({ timestamp, level, message, kind }: Wire['Line']): LogEntry {
  return new LogEntry(dateOf(timestamp), level as LogEntryLevel, message, kind as LogEntryKind)
}

export function lineFor(entry: LogEntry, ms: number): string {
  const { kind, level } = entry
  const warning = kind === 'note' && (level === 'warn' || level === 'error') ? `${level}: ` : ''
  const words = kind === 'cached' ? '' : shown(entry)
  return `${(ms / 1000).toFixed(1).padStart(6)}s ${MARKS[kind] ?? ''}${warning}${words}`.trimEnd()
}

/** For `onBuildLogs`. It prints each entry of at least `minLevel`, by default 'info'. */
export function defaultBuildLogger({
  minLevel = 'info',
}: { minLevel?: LogEntryLevel } = {}): OnLogs {
  const least = LEVELS.indexOf(minLevel)
  if (least < 0) throw new InvalidArgumentError(`minLevel must be one of ${LEVELS.join(', ')}`)
  let began = performance.now()
  return (entry) => {
    if (entry instanceof LogEntryStart) began = performance.now()
    const isMark = [LogEntryStart, LogEntryEnd].some((kind) => entry instanceof kind)
    if (!isMark && LEVELS.indexOf(entry.level) >= least)
      console.log(lineFor(entry, performance.now() - began))
  }
}
