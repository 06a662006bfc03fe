// Times each kind of call through our SDK and E2B's, in turns. It runs in sdk-js, and prints a line
// of JSON for each: its name, our seconds, theirs, and the target.
import { execFileSync } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { createRequire } from 'node:module'
import { resolve } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'

const require = createRequire(resolve('package.json'))
const MIB = 1 << 20
const KIB_OF_TEXT = 'x'.repeat(1024)
const MANY = Array.from({ length: 100 }, (_, n) => ({ path: `many/${n}`, data: KIB_OF_TEXT }))
const BIG = Buffer.alloc(128 * MIB, randomBytes(MIB))
const TWICE_AS_FAST = 0.5

async function timed(work) {
  const began = performance.now()
  await work()
  return (performance.now() - began) / 1000
}

/** For each call: its name, its rounds, a function that times it once, and any other target. */
async function calls(name, interpreter) {
  const { Sandbox } = require(interpreter)
  const create = () => Sandbox.create('base', { timeoutMs: 3000_000 })
  const box = await create()
  const { commands, files, pty } = box
  const sink = await commands.run('cat >/dev/null', { background: true, stdin: true, timeoutMs: 0 })
  const screen = { cols: 80, rows: 24, onData() {} }
  const terminal = await pty.create({ ...screen, timeoutMs: 0 })
  const key = new TextEncoder().encode('x')
  await pty.sendInput(terminal.pid, new TextEncoder().encode('exec cat\n'))
  await files.write([...MANY, { path: 'small', data: KIB_OF_TEXT }])
  await box.git.init('repo')

  async function creating() {
    await sleep(150) // for the pool to refill
    let made
    const took = await timed(async () => (made = await create()))
    await made.kill()
    return took
  }

  async function killing() {
    const made = await create()
    await sleep(150)
    return timed(() => made.kill())
  }

  async function watching() {
    await sleep(30) // for the sandbox to finish closing the last one
    return timed(async () => (await files.watchDir('many', () => {})).stop())
  }

  async function importing() {
    const program = `const t = performance.now(); await import('${name}'); console.log(performance.now() - t)`
    return execFileSync(process.execPath, ['--input-type=module', '-e', program]) / 1000
  }

  const streaming = (command, size, opts) => async () => {
    let received = 0
    globalThis.gc()
    const took = await timed(() =>
      commands.run(command, { ...opts, onStdout: (text) => void (received += text.length) }),
    )
    if (received !== size) throw new Error(`${received} characters came`)
    return took
  }

  async function streamingInput() {
    const input = commands.streamInput(sink.pid)
    for (let line = 0; line < 1000; line++) await input.send('line\n')
    await input.close()
  }

  async function moving() {
    await files.makeDir('a')
    await files.rename('a', 'b')
    await files.remove('b')
  }

  const plain = [
    ['connect', 200, () => box.connect({ timeoutMs: 3000_000 })],
    ['getInfo', 200, () => box.getInfo()],
    ['setTimeout', 200, () => box.setTimeout(3000_000)],
    ['getMetrics', 200, () => box.getMetrics()],
    ['isRunning', 200, () => box.isRunning()],
    ['list', 200, () => Sandbox.list().nextItems()],
    ['commands.run', 200, () => commands.run('true')],
    [
      'commands.run in the background, and kill',
      100,
      async () => (await commands.run('exec sleep 100', { background: true })).kill(),
    ],
    ['commands.list', 200, () => commands.list()],
    ['commands.sendStdin', 200, () => commands.sendStdin(sink.pid, 'line\n')],
    ['commands.streamInput, 1,000 lines', 10, streamingInput],
    ['pty.create and kill', 50, async () => (await pty.create(screen)).kill()],
    ['pty.sendInput', 200, () => pty.sendInput(terminal.pid, key)],
    ['pty.resize', 200, () => pty.resize(terminal.pid, { cols: 90, rows: 30 })],
    ['files.write, 1 KiB', 200, () => files.write('small', KIB_OF_TEXT)],
    ['files.read, 1 KiB', 200, () => files.read('small')],
    ['files.writeFiles, 100', 20, () => files.writeFiles(MANY)],
    ['files.list, 100', 100, () => files.list('many')],
    ['files.exists', 200, () => files.exists('small')],
    ['files.getInfo', 200, () => files.getInfo('small')],
    ['files.makeDir, rename and remove', 100, moving],
    ['files.write, 128 MiB', 25, () => files.write('big', BIG)],
    ['files.read, 128 MiB', 25, () => files.read('big', { format: 'bytes' })],
    [
      'files.read, 128 MiB as a stream',
      25,
      async () => (await files.read('big', { format: 'stream' })).pipeTo(new WritableStream()),
    ],
    ['git.status', 50, () => box.git.status('repo')],
    ['runCode', 200, () => box.runCode('1 + 1')],
  ]
  const text = 'yes "a line of a log, with some words in it" | head -c 64M'
  const rows = [
    ['import', 10, importing],
    ['create', 30, creating],
    ['kill', 30, killing],
    ['files.watchDir and stop', 100, watching],
    ['commands.run, 64 MiB of output', 7, streaming(text, 64 * MIB), TWICE_AS_FAST],
    [
      'commands.run, 64 MiB of output that is not kept',
      7,
      streaming(text, 64 * MIB, { retainOutput: false }),
      TWICE_AS_FAST,
    ],
    ...plain.map(([call, rounds, work]) => [call, rounds, () => timed(work)]),
  ]
  return { box, rows }
}

const sides = [
  await calls('sandlot', 'sandlot/code-interpreter'),
  await calls('e2b', '@e2b/code-interpreter'),
]
for (const [index, [name, rounds, , target = 1]] of sides[0].rows.entries()) {
  const samples = [[], []]
  for (let round = 0; round <= rounds; round++) {
    for (const side of round % 2 ? [0, 1] : [1, 0])
      samples[side].push(await sides[side].rows[index][2]())
  }
  // The first round loads code and connects.
  console.log(JSON.stringify([name, ...samples.map((each) => each.slice(1)), target]))
}
for (const { box } of sides) await box.kill()
