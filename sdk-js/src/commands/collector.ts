/** A command's output, decoded and kept. */
import { constants } from 'node:buffer'
import { StringDecoder } from 'node:string_decoder'
import type { Call } from '../core/call.js'
import { CommandExitError } from '../errors.js'
import type { End } from './output.js'
import type { CommandOutputValue, CommandResult, OutputChunk } from './types.js'

export type Piece = OutputChunk<string | Uint8Array>

export class Collector {
  end?: End
  /** Undefined if output is not retained. A terminal's never is. */
  readonly pieces?: Piece[]
  private readonly decoders?: Record<'stdout' | 'stderr', StringDecoder>
  private readonly texts = { stdout: '', stderr: '' }

  constructor(
    private readonly call: Call,
    { text, retainOutput }: { text?: boolean; retainOutput?: boolean } = {},
  ) {
    if (retainOutput !== false) this.pieces = []
    if (text !== false) this.decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() }
  }

  /** Returns what to pass on. A character that is split between chunks comes whole. */
  take(event: OutputChunk<Uint8Array> | End): Piece[] {
    if ('exitCode' in event) {
      this.end = event
      const streams = ['stdout', 'stderr'] as const
      return streams.flatMap((each) => this.keep(each, this.decoders?.[each].end() ?? ''))
    }
    const { stream, data } = event
    if (stream === 'pty') return [event]
    return this.keep(stream, this.decoders?.[stream].write(data) ?? data)
  }

  private keep(stream: 'stdout' | 'stderr', data: string | Uint8Array): Piece[] {
    if (!data.length) return []
    if (this.pieces && typeof data === 'string') {
      if (this.texts[stream].length + data.length > constants.MAX_STRING_LENGTH) {
        throw this.call.failed(`its ${stream} is longer than a string can be`, {
          code: 'out_of_range',
          hint: 'Pass `retainOutput: false` and take it in pieces, or have it write to a file.',
        })
      }
      this.texts[stream] += data
    }
    this.pieces?.push({ stream, data })
    return [{ stream, data }]
  }

  kept(stream: 'stdout' | 'stderr'): CommandOutputValue {
    if (!this.pieces) return undefined
    if (this.decoders) return this.texts[stream]
    const own = this.pieces.filter((each) => each.stream === stream)
    return Buffer.concat(own.map((each) => each.data as Uint8Array))
  }

  result<Output extends CommandOutputValue>(end: End): CommandResult<Output> {
    const [stdout, stderr] = [this.kept('stdout') as Output, this.kept('stderr') as Output]
    const result = { ...end, stdout, stderr }
    if (end.exitCode !== 0) throw new CommandExitError(result, this.call.names)
    return result
  }
}
