/** The way to one sandbox: its credentials, and the RPCs of spec/, by gRPC or by Connect. */
import {
  create,
  type DescMessage,
  type DescMethodServerStreaming,
  type DescMethodUnary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from '@bufbuild/protobuf'
import { Broken } from '../net/broken.js'
import type { Headers } from '../net/reply.js'
import { Call, type Telling } from './call.js'
import { ConnectionConfig } from './config.js'
import { MAX_REPLY, requireType, send, type Sender } from './connection.js'
import type { Wire } from './control.js'
import { Grpc } from './grpc.js'
import { decode, framed, Messages } from './messages.js'
import type { RequestOpts } from './options.js'

function asUser(call: Call, user?: string): Headers {
  if (!user) return {}
  if (typeof user !== 'string' || /[:\p{Cc}]/u.test(user)) {
    throw call.invalid(`${JSON.stringify(user)} is not a user's name`)
  }
  return { authorization: `Basic ${Buffer.from(`${user}:`).toString('base64')}` }
}

function encode<D extends DescMessage>(call: Call, kind: D, fields: MessageInitShape<D>) {
  try {
    return toBinary(kind, create(kind, fields))
  } catch (error) {
    throw call.invalid(`an argument cannot be sent: ${(error as Error).message}`)
  }
}

const pathOf = (method: DescMethodUnary | DescMethodServerStreaming) =>
  `/${method.parent.typeName}/${method.name}`

export class Link {
  readonly sandboxId: string
  /** How often the server is to show that a quiet stream is alive. */
  readonly keepaliveSeconds: number
  signsOfLife = 0
  /** Handles that a pause has stopped. They do not poll, as it may last months. */
  readonly onResume = new Set<() => void>()
  readonly #token: string
  readonly #grpc?: Grpc

  constructor(
    readonly config: ConnectionConfig,
    { sandboxID, envdAccessToken, grpcPort, grpcMark }: Wire['Sandbox'],
  ) {
    if (!(sandboxID.match(/^\w+$/) && envdAccessToken.match(/^[ -~]+$/))) {
      throw new TypeError('these go into headers')
    }
    this.sandboxId = sandboxID
    this.#token = envdAccessToken
    this.keepaliveSeconds = Math.max(1, Math.floor(config.retryPolicy.stallTimeoutMs / 3000))
    const route = config.routes.sandbox
    if (grpcPort && config.httpVersion === '2' && !route.proxy && !route.prefix) {
      this.#grpc = new Grpc(route, grpcPort, grpcMark)
    }
  }

  get token(): string {
    return this.#token
  }

  call(operation: string, opts?: RequestOpts, telling?: Telling): Call {
    return new Call(this.config, operation, opts, { ...telling, sandboxId: this.sandboxId })
  }

  seenRunning(): void {
    this.signsOfLife++
    for (const resume of this.onResume) {
      this.onResume.delete(resume)
      resume()
    }
  }

  headersOf(call: Call, more?: Headers): Headers {
    return {
      ...this.config.sandboxHeaders,
      'e2b-sandbox-id': this.sandboxId,
      'e2b-sandbox-port': String(ConnectionConfig.envdPort),
      'x-access-token': this.#token,
      'idempotency-key': call.key,
      ...(!call.wakes && { 'sandlot-wake': 'false' }),
      ...more,
    }
  }

  readonly send: Sender = async (call, method, target, headers, body) => {
    const route = this.config.routes.sandbox
    const reply = await send(call, route, method, target, this.headersOf(call, headers), body)
    if (call.wakes) this.seenRunning()
    return reply
  }

  private async byGrpc<O extends DescMessage>(
    call: Call,
    method: DescMethodUnary<DescMessage, O> | DescMethodServerStreaming<DescMessage, O>,
    headers: Headers,
    data: Uint8Array,
    timeoutMs = Infinity,
  ): Promise<Messages<O> | undefined> {
    const grpc = this.#grpc
    if (!grpc) return undefined
    const fields = this.headersOf(call, headers)
    const reply = await grpc.post(call, pathOf(method), fields, framed(data), timeoutMs)
    if (reply && call.wakes) this.seenRunning()
    return reply && new Messages(call, reply, method.output, () => grpc.doubt())
  }

  /** One try of a call that streams its replies. The server keeps the timeout. */
  async open<I extends DescMessage, O extends DescMessage>(
    call: Call,
    method: DescMethodServerStreaming<I, O>,
    request: MessageInitShape<I>,
    user: string | undefined,
    timeoutMs: number,
  ): Promise<Messages<O>> {
    const data = encode(call, method.input, request)
    const headers = asUser(call, user)
    headers['keepalive-ping-interval'] = String(this.keepaliveSeconds)
    const messages = await this.byGrpc(call, method, headers, data, timeoutMs)
    if (messages) return messages
    headers['content-type'] = 'application/connect+proto'
    if (timeoutMs !== Infinity) headers['connect-timeout-ms'] = String(Math.ceil(timeoutMs))
    const reply = await this.send(call, 'POST', pathOf(method), headers, framed(data))
    requireType(call, reply, headers['content-type'])
    return new Messages(call, reply, method.output)
  }

  /** With retries. */
  async unary<I extends DescMessage, O extends DescMessage>(
    call: Call,
    method: DescMethodUnary<I, O>,
    request: MessageInitShape<I>,
    user?: string,
  ): Promise<MessageShape<O>> {
    const data = encode(call, method.input, request)
    const headers = asUser(call, user)
    return call.retrying(async () => {
      const messages = await this.byGrpc(call, method, headers, data)
      if (messages) {
        const message = await messages.receive()
        if (message && !(await messages.receive())) return message
        messages.close()
        throw new Broken('it did not give exactly one reply')
      }
      const fields = { ...headers, 'content-type': 'application/proto' }
      const reply = await this.send(call, 'POST', pathOf(method), fields, data)
      requireType(call, reply, fields['content-type'])
      return decode(call, method.output, await reply.readAll(MAX_REPLY))
    })
  }
}
