/**
 * A local port that leads to a sandbox's. Each connection travels inside an upgraded HTTP one, as
 * frames of a 4-byte length and that many bytes. An empty frame ends its direction, since neither
 * TLS nor proxies carry a half-close. A connection that closes without one was reset.
 */
import { once } from 'node:events'
import { type AddressInfo, createServer, type Server, type Socket } from 'node:net'
import { isRetryable } from '../core/call.js'
import { refusalOf } from '../core/connection.js'
import type { Link } from '../core/link.js'
import { SandlotError } from '../errors.js'
import { upgrade } from '../net/http1.js'
import { Reply } from '../net/reply.js'
import { checkPort } from './urls.js'

const OPERATION = 'Sandbox.forward'
const LENGTH = 4
const MAX_FRAME = 256 << 10

export interface ForwardOpts {
  /** By default a free one. */
  localPort?: number
  /** Is told why a connection could not be made. That connection is reset. */
  onError?: (error: SandlotError) => unknown
}

/** A socket gives 64 KiB at a time, which always fits. */
function frame(data: Buffer = Buffer.alloc(0)): Buffer {
  const whole = Buffer.concat([Buffer.alloc(LENGTH), data])
  whole.writeUInt32BE(data.length)
  return whole
}

function reset(socket: Socket): void {
  if (socket.writableEnded || socket.destroyed) socket.destroy()
  else socket.resetAndDestroy()
}

function splice(local: Socket, remote: Socket): void {
  let held: Buffer = Buffer.alloc(0)
  local.on('data', (data) => remote.write(frame(data)) || local.pause())
  remote.on('drain', () => local.resume())
  local.on('drain', () => remote.resume())
  local.on('end', () => remote.write(frame()))
  remote.on('data', (data) => {
    held = held.length ? Buffer.concat([held, data]) : data
    while (held.length >= LENGTH) {
      const size = held.readUInt32BE()
      if (size > MAX_FRAME || local.writableEnded) return void remote.destroy()
      if (held.length < LENGTH + size) return
      if (!size) local.end()
      else if (!local.write(held.subarray(LENGTH, LENGTH + size))) remote.pause()
      held = held.subarray(LENGTH + size)
    }
    if (local.writableEnded) remote.resume() // no drain follows an end
  })
  // The server hangs up once both directions have ended, or the guest has failed.
  remote.on('error', () => {}).on('end', () => remote.destroy())
  remote.on('close', () => {
    if (!local.writableEnded) reset(local)
    else if (!local.readableEnded) local.destroySoon()
  })
  local.on('close', () => (local.readableEnded && local.writableFinished) || remote.destroy())
  local.resume()
}

/** It keeps Node running until it is closed, as `await using` does. */
export class Forward {
  readonly host = '127.0.0.1'
  private readonly server: Server
  private readonly sockets = new Set<Socket>()
  private readonly closer = new AbortController()

  private constructor(
    private readonly link: Link,
    private readonly target: number,
    private readonly opts: ForwardOpts,
  ) {
    const accepting = { allowHalfOpen: true, pauseOnConnect: true, noDelay: true }
    this.server = createServer(accepting, (local) => void this.carry(local))
  }

  /** @internal */
  static async open(link: Link, port: number, opts: ForwardOpts): Promise<Forward> {
    const call = link.call(OPERATION)
    const { localPort = 0 } = opts
    checkPort(call, port)
    checkPort(call, localPort, 'localPort', 0)
    const forward = new Forward(link, port, opts)
    await once(forward.server.listen(localPort, forward.host), 'listening').catch(
      (error: Error) => {
        throw call.invalid(
          `cannot listen on local port ${localPort}: ${error.message}; 0 picks a free one`,
        )
      },
    )
    forward.server.on('error', () => {}) // out of descriptors: that one connection is dropped
    return forward
  }

  /** The local port; 0 once it is closed. */
  get port(): number {
    return (this.server.address() as AddressInfo | null)?.port ?? 0
  }

  private hold(socket: Socket): Socket {
    this.sockets.add(socket)
    return socket.on('error', () => {}).on('close', () => this.sockets.delete(socket))
  }

  private async carry(local: Socket): Promise<void> {
    const call = this.link.call(OPERATION, { signal: this.closer.signal })
    const path = `/sandlot/v1/forward/${this.target}`
    this.hold(local)
    call.route = call.config.routes.sandbox
    try {
      const remote = await upgrade(call.route, path, this.link.headersOf(call), 'sandlot-tcp', call)
      if (remote instanceof Reply) throw await refusalOf(call, remote)
      if (local.destroyed) remote.destroy()
      else splice(local, remote)
    } catch (problem) {
      reset(local) // as with TCP, trying again is up to whoever connected
      const error = isRetryable(problem) ? call.final(problem) : problem
      if (!(error instanceof SandlotError)) return
      const { onError } = this.opts
      if (onError) await call.notify('onError', () => onError(error))
      else call.config.logger?.warn?.(`${OPERATION}: ${error.message}`)
    }
  }

  /** Stops listening, and resets the connections that are open. */
  async close(): Promise<void> {
    this.closer.abort()
    this.sockets.forEach(reset)
    await new Promise((resolve) => this.server.close(resolve))
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.close()
  }
}
