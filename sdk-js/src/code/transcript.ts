/** A cell's stream of JSON lines, gathered into an `Execution` however often it is replayed. */
import type { Call } from '../core/call.js'
import type { components } from '../gen/content.js'
import { Execution, ExecutionError, OutputMessage, type RawData, Result, TEXTS } from './results.js'

const MAX_LINE = 17 << 20 // a result of 16 MiB, and what the server adds to it

type Line = components['schemas']['CellLine']
export type Event =
  ['onStdout' | 'onStderr', OutputMessage] | ['onResult', Result] | ['onError', ExecutionError]

function expect(kind: string, ...values: unknown[]): void {
  if (values.some((each) => typeof each !== kind)) throw new TypeError('a field has the wrong type')
}

/** Results come from the guest unchecked, so nothing about a line is taken for granted. */
export class Transcript {
  readonly execution = new Execution()
  complete = false
  /** Characters of each stream; results; errors. */
  private readonly kept = { stdout: 0, stderr: 0, result: 0, error: 0 }
  private toSkip = { ...this.kept }
  private pieces: Buffer[] = []
  private size = 0

  constructor(private readonly call: Call) {}

  /** What comes next is the stream from its beginning, with its text perhaps cut otherwise. */
  rewind(): void {
    this.toSkip = { ...this.kept }
    this.pieces = []
    this.size = 0
  }

  /** What is new in the next piece of the stream. */
  *feed(data: Buffer): Generator<Event, void> {
    let rest = data
    for (
      let end;
      !this.complete && (end = rest.indexOf('\n')) >= 0;
      rest = rest.subarray(end + 1)
    ) {
      const line = Buffer.concat([...this.pieces.splice(0), rest.subarray(0, end)]).toString()
      this.size = 0
      let event
      try {
        event = this.take(JSON.parse(line) as Line)
      } catch (error) {
        throw this.unreadable((error as Error).message.slice(0, 200))
      }
      if (!event) continue
      // Only news counts, or a stream that always breaks at one place would never fail.
      this.call.healthy()
      yield event
    }
    this.pieces.push(rest)
    if ((this.size += rest.length) > MAX_LINE) throw this.unreadable('it is larger than 16 MiB')
  }

  private unreadable(reason: string): Error {
    return this.call.failed(`a line of the cell's output cannot be read: ${reason}`, {
      code: 'bad_output',
      hint: 'Have the cell display something simpler, or write it to a file.',
    })
  }

  /** How much of this amount has been seen before. */
  private repeated(kind: keyof Transcript['kept'], amount = 1): number {
    const skipped = Math.min(this.toSkip[kind], amount)
    this.toSkip[kind] -= skipped
    this.kept[kind] += amount - skipped
    return skipped
  }

  private take(line: Line): Event | undefined {
    const { execution } = this
    switch (line.type) {
      case 'stdout':
      case 'stderr': {
        expect('string', line.text)
        const text = line.text.slice(this.repeated(line.type, line.text.length))
        if (!text) return undefined
        execution.logs[line.type].push(text)
        const isError = line.type === 'stderr'
        return [isError ? 'onStderr' : 'onStdout', new OutputMessage(text, line.timestamp, isError)]
      }
      case 'result': {
        if (this.repeated(line.type)) return undefined
        const { type, is_main_result, ...raw } = line
        expect('string', ...TEXTS.map((name) => raw[name] ?? ''))
        expect('object', raw.data ?? {}, raw.chart ?? {}, raw.extra ?? {})
        const result = new Result(raw as RawData, is_main_result === true)
        execution.results.push(result)
        return ['onResult', result]
      }
      case 'error':
        if (this.repeated(line.type)) return undefined
        expect('string', line.name, line.value, line.traceback)
        execution.error = new ExecutionError(line.name, line.value, line.traceback)
        return ['onError', execution.error]
      case 'number_of_executions':
        expect('number', line.execution_count)
        execution.executionCount = line.execution_count
        return undefined
      case 'keepalive': // which comes only once a replay has caught up
        this.call.healthy()
        return undefined
      case 'end_of_execution':
        this.complete = true
    }
    return undefined
  }
}
