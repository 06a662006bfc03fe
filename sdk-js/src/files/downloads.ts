/** A file's content on its way from a sandbox or a volume. */
import { constants } from 'node:buffer'
import { pipeline } from 'node:stream'
import { createGunzip } from 'node:zlib'
import type { Call } from '../core/call.js'
import type { Sender } from '../core/connection.js'
import { SandlotError } from '../errors.js'
import { Broken } from '../net/broken.js'
import type { Headers, Reply } from '../net/reply.js'
import type { FilesystemReadOpts, ReadFormats } from './types.js'

async function* bodyOf(reply: Reply) {
  for (let piece; (piece = await reply.read());) yield piece
}

async function* inflated(reply: Reply): AsyncGenerator<Buffer, void> {
  try {
    yield* pipeline(bodyOf(reply), createGunzip({ chunkSize: 256 << 10 }), () => {})
  } catch (error) {
    const isZlib = String((error as NodeJS.ErrnoException).code).startsWith('Z_')
    throw isZlib ? new Broken('its gzip stream is damaged') : error
  }
}

/** A broken download goes on where it was, unless the file has changed. */
export class Download {
  private offset = 0
  private repeated = 0
  private version = ''
  private closed = false
  private open?: { reply: Reply; pieces: AsyncIterator<Buffer, void> }

  constructor(
    private readonly send: Sender,
    private readonly call: Call,
    private readonly target: string,
    private readonly gzip = false,
  ) {}

  async connect() {
    const { call } = this
    let headers: Headers = { 'accept-encoding': this.gzip ? 'gzip' : 'identity' }
    if (this.offset && !this.version) {
      // Nothing would show that the file has changed.
      const message = 'the download broke, and cannot go on where it was'
      const details = { code: 'aborted', hint: 'Read the file again.', statusCode: 412 }
      const { refusal } = call.telling
      throw refusal ? call.error(refusal, message, details) : call.failed(message, details)
    }
    // A range cannot be empty, so it includes the last byte that came.
    if (this.offset) headers = { range: `bytes=${this.offset - 1}-`, 'if-match': this.version }
    const reply = await this.send(call, 'GET', this.target, headers)
    if (this.closed) reply.close()
    this.repeated = reply.status === 206 ? 1 : this.offset
    if (!this.offset) this.version = reply.header('etag')
    const pieces = reply.header('content-encoding') === 'gzip' ? inflated(reply) : bodyOf(reply)
    return (this.open = { reply, pieces })
  }

  private async once(): Promise<Buffer | undefined> {
    if (this.closed) return undefined
    try {
      const { pieces } = this.open ?? (await this.connect())
      for (let next; !(next = await pieces.next()).done;) {
        const fresh = next.value.subarray(this.repeated)
        this.repeated -= next.value.length - fresh.length
        this.offset += fresh.length
        if (fresh.length) return fresh
      }
      return undefined
    } catch (error) {
      this.open?.reply.close()
      this.open = undefined
      if (this.closed) return undefined
      throw error
    }
  }

  /** Undefined at the end. */
  next(): Promise<Buffer | undefined> {
    this.call.healthy()
    this.call.progress()
    return this.call.retrying(() => this.once())
  }

  close(): void {
    this.closed = true
    this.open?.reply.close()
  }
}

/** A file that changes while its download is broken is read again from its start. */
async function readWhole(call: Call, start: () => Download, limit: number): Promise<Buffer[]> {
  for (let restarts = call.config.retries; ; restarts--) {
    const download = start()
    const pieces = []
    try {
      for (let size = 0, piece; (piece = await download.next()); pieces.push(piece)) {
        if ((size += piece.length) <= limit) continue
        download.close()
        const hint = "Read it with the format 'stream'."
        throw call.invalid(`the file is over ${limit >>> 20} MiB, too large for this format`, {
          hint,
        })
      }
      return pieces
    } catch (error) {
      const changed = error instanceof SandlotError && [412, 416].includes(error.statusCode ?? 0)
      if (!changed || !restarts) throw error
    }
  }
}

/** In memory of its own, since a small Buffer shares its ArrayBuffer with others. */
function joined(pieces: Buffer[]): Uint8Array<ArrayBuffer> {
  const whole = Buffer.allocUnsafeSlow(pieces.reduce((size, piece) => size + piece.length, 0))
  pieces.reduce((at, piece) => at + piece.copy(whole, at), 0)
  return new Uint8Array(whole.buffer)
}

export async function read(
  send: Sender,
  call: Call,
  target: string,
  { format = 'text', gzip, streamIdleTimeoutMs }: FilesystemReadOpts & { format?: string },
): Promise<ReadFormats[keyof ReadFormats]> {
  const start = () => new Download(send, call, target, gzip)
  const most = Math.min(constants.MAX_LENGTH, 2 ** 32 - 1)
  if (format === 'bytes') return joined(await readWhole(call, start, most))
  if (format === 'blob') return new Blob(await readWhole(call, start, most))
  if (format === 'text') {
    return Buffer.concat(await readWhole(call, start, constants.MAX_STRING_LENGTH)).toString()
  }
  if (format !== 'stream') throw call.invalid('format must be one of text, bytes, blob, stream')

  const idleMs = call.milliseconds(streamIdleTimeoutMs ?? call.timeoutMs, 'streamIdleTimeoutMs')
  const download = start()
  await call.retrying(() => download.connect())
  call.timeoutMs = idleMs
  return new ReadableStream<Uint8Array>({
    async pull(controller) {
      const piece = await download.next()
      if (piece) controller.enqueue(piece)
      else controller.close()
    },
    cancel: () => download.close(),
  })
}
