/** The replies of one try of a streaming call, or of any gRPC call. */
import { type DescMessage, fromBinary, type MessageShape } from '@bufbuild/protobuf'
import { Broken } from '../net/broken.js'
import type { Reply } from '../net/reply.js'
import type { Call } from './call.js'
import { MAX_REPLY } from './connection.js'
import { fromCode, stranger } from './failures.js'

const ENVELOPE = 5
const END_OF_STREAM = 2
const GRPC_CODES = `ok canceled unknown invalid_argument deadline_exceeded not_found already_exists
  permission_denied resource_exhausted failed_precondition aborted out_of_range unimplemented
  internal unavailable data_loss unauthenticated`.split(/\s+/)

export function framed(data: Uint8Array): Buffer {
  const frame = Buffer.concat([Buffer.alloc(ENVELOPE), data])
  frame.writeUInt32BE(data.length, 1)
  return frame
}

export function decode<D extends DescMessage>(call: Call, kind: D, data: Uint8Array) {
  try {
    return fromBinary(kind, data)
  } catch (error) {
    throw stranger(call, `a reply cannot be decoded: ${(error as Error).message}`)
  }
}

export class Messages<D extends DescMessage> {
  private buffer: Buffer = Buffer.alloc(0)
  private closed = false

  constructor(
    private readonly call: Call,
    private readonly reply: Reply,
    private readonly kind: D,
    private readonly onBroken?: () => void,
  ) {}

  close(): void {
    this.closed = true
    this.reply.close()
  }

  private async fill(size: number): Promise<boolean> {
    const pieces = this.buffer.length ? [this.buffer] : []
    let have = this.buffer.length
    try {
      for (let piece; have < size && (piece = await this.reply.read()); have += piece.length) {
        pieces.push(piece)
      }
    } catch (error) {
      if (error instanceof Broken && !this.closed) this.onBroken?.()
      throw error
    }
    this.buffer = pieces.length === 1 && pieces[0] ? pieces[0] : Buffer.concat(pieces)
    return have >= size
  }

  /** Undefined once the stream has ended well. */
  async receive(): Promise<MessageShape<D> | undefined> {
    if (this.buffer.length < ENVELOPE && !(await this.fill(ENVELOPE))) return this.endOfGrpc()
    const isLast = this.buffer.readUInt8() & END_OF_STREAM
    const size = ENVELOPE + this.buffer.readUInt32BE(1)
    if (size > MAX_REPLY || (this.buffer.length < size && !(await this.fill(size)))) {
      this.close()
      throw new Broken('its stream ended inside a message')
    }
    const data = this.buffer.subarray(ENVELOPE, size)
    this.buffer = this.buffer.subarray(size)
    if (!isLast) return decode(this.call, this.kind, data)
    await this.fill(1) // which frees the connection for another call
    let error
    try {
      ;({ error } = JSON.parse(data.toString()) as { error?: { code: string; message?: string } })
    } catch {
      throw new Broken('its stream ended badly')
    }
    if (error) throw fromCode(this.call, String(error.code), String(error.message || error.code))
    return undefined
  }

  private endOfGrpc(): undefined {
    const status = this.reply.header('grpc-status')
    if (this.buffer.length || !/^\d+$/.test(status)) throw new Broken('its stream ended early')
    const code = GRPC_CODES[Number(status)] ?? 'unknown'
    if (code === 'ok') return undefined
    const unescape = (run: string) => Buffer.from(run.replaceAll('%', ''), 'hex').toString()
    const message = this.reply.header('grpc-message').replace(/(%[\da-f]{2})+/gi, unescape)
    throw fromCode(this.call, code, message || code)
  }
}
