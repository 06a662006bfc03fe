// The ways in which a gRPC connection ends. Whichever it is, nothing may be left to keep Node alive.
import { once } from 'node:events'
import { createServer, type ServerHttp2Stream } from 'node:http2'
import net from 'node:net'
import { expect, onTestFinished, test } from 'vitest'
import { Broken, Stalled } from '../src/net/broken.js'
import { post, retire } from '../src/net/http2.js'
import { routeTo } from '../src/net/route.js'
import { failure } from './support/fixtures.js'

async function serve(server: net.Server, patience = 10_000) {
  const sockets: net.Socket[] = []
  server.on('connection', (socket: net.Socket) => sockets.push(socket))
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => void server.close())
  const route = routeTo(`http://127.0.0.1:${(server.address() as net.AddressInfo).port}`)
  const ask = () => post(route, '/', {}, Buffer.alloc(5), { patience: () => patience })
  return { route, sockets, ask }
}

const answering = (answer: (stream: ServerHttp2Stream) => void) =>
  createServer().on('stream', (stream) => {
    stream
      .on('error', () => {})
      .resume()
      .respond()
    answer(stream)
  })

test('a reply that has all arrived, and is closed unread, frees its connection', async () => {
  let sent: Promise<unknown> | undefined
  const { route, sockets, ask } = await serve(
    answering((stream) => void (sent = once(stream.end(Buffer.alloc(1500 << 10)), 'close'))),
  )
  const reply = await ask()
  await sent
  await new Promise((resolve) => setTimeout(resolve, 50))
  reply.close()
  retire(route)
  await expect.poll(() => sockets.map((each) => each.destroyed)).toEqual([true])
})

test('a connection that has gone silent is dropped without waiting for the other side', async () => {
  const { route, sockets, ask } = await serve(net.createServer({ allowHalfOpen: true }), 100)
  expect(await failure(ask())).toBeInstanceOf(Stalled)
  retire(route)
  // Only a socket that is really closed answers data with a reset.
  const [socket] = sockets as [net.Socket]
  await once(socket.on('error', () => {}).resume(), 'end')
  await expect.poll(() => (socket.write('\0'), socket.destroyed), { timeout: 2000 }).toBe(true)
})

test('a reset breaks one reply, and after GOAWAY the next call dials again', async () => {
  const answers = [
    (stream: ServerHttp2Stream) => stream.write('a', () => stream.destroy(new Error())),
    (stream: ServerHttp2Stream) => (stream.session?.close(), stream.end('b')),
    (stream: ServerHttp2Stream) => (stream.session?.close(), stream.end('c')),
  ]
  const { sockets, ask } = await serve(answering((stream) => answers.shift()?.(stream)))
  const read = async () => String(await (await ask()).readAll(1))
  expect(await failure(read())).toBeInstanceOf(Broken)
  expect([await read(), await read(), sockets.length]).toEqual(['b', 'c', 2])
})
