import { once } from 'node:events'
import { type AddressInfo, connect, createServer, type Socket } from 'node:net'

/**
 * What becomes of one request: it is given this answer in the server's place; or after that many
 * bytes of the request or the reply, the connection is reset or goes silent.
 */
export type Fault = string | { side?: 'request' | 'reply'; at?: number; stall?: boolean }

export const answer = (status: number, ...headers: string[]) =>
  [
    `HTTP/1.1 ${status} Spoiled`,
    'content-length: 4',
    'connection: close',
    ...headers,
    '',
    'oops',
  ].join('\r\n')

/**
 * A TCP proxy before the shared server. It listens on another loopback address, at which the gRPC
 * port does not answer. Each request takes the next of `faults`, else what `otherwise` gives.
 */
export async function faultyProxy() {
  const sockets = new Set<Socket>()
  const listener = createServer({ noDelay: true }, (client) => {
    const server = connect({
      port: Number(new URL(process.env.SANDLOT_URL ?? '').port),
      host: '127.0.0.1',
      noDelay: true,
    })
    let fault: Fault | undefined
    let passed = 0
    const pass = (side: string, from: Socket, to: Socket, data: Buffer) => {
      if (typeof fault === 'string') return
      const room = (fault?.side ?? 'reply') === side && fault ? (fault.at ?? 0) - passed : Infinity
      if (room !== Infinity) passed += data.length
      if (data.length <= room)
        return void (to.write(data) || (from.pause(), to.once('drain', () => from.resume())))
      if (room < 0) return
      proxy.spoiled++
      const stall = fault?.stall
      to.write(data.subarray(0, room), () => stall || client.resetAndDestroy())
    }
    client.on('data', (data) => {
      const head = /^[A-Z]+ \/\S* HTTP\/1\.1\r\n/.test(data.subarray(0, 2000).toString('latin1'))
      if (head) {
        proxy.requests.push(data.subarray(0, 2000).toString('latin1'))
        fault = proxy.faults.shift() ?? proxy.otherwise()
        passed = 0
        if (typeof fault === 'string') client.end(fault)
      }
      pass('request', client, server, data)
    })
    server.on('data', (data) => pass('reply', server, client, data))
    for (const [one, other] of [
      [client, server],
      [server, client],
    ] as const) {
      sockets.add(one)
      one.on('error', () => {}).on('close', () => other.end().resume())
    }
  })
  await once(listener.listen(0, '127.0.0.2'), 'listening')
  const proxy = {
    faults: [] as Fault[],
    otherwise: (): Fault | undefined => undefined,
    requests: [] as string[],
    spoiled: 0,
    opts: {
      apiUrl: `http://127.0.0.2:${(listener.address() as AddressInfo).port}`,
      retries: { retries: 10, backoffMs: 1, stallTimeoutMs: 1500 },
    },
    [Symbol.dispose]() {
      listener.close()
      sockets.forEach((each) => each.destroy())
    },
  }
  return proxy
}
