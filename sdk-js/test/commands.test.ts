import { describe, expect } from 'vitest'
import * as sdk from '../src/index.js'
import { all, failure, sh, test } from './support/fixtures.js'

describe.for(['2', '1.1'] as const)('over HTTP/%s', (httpVersion) => {
  test('commands take the protocol that was asked for', async ({ create }) => {
    const lines: string[] = []
    const sandbox = await create({
      httpVersion,
      logger: { debug: (line: string) => lines.push(line) },
    })
    expect(await sh(sandbox, 'echo hi')).toBe('hi\n')
    expect(lines.at(-1)).toContain(
      `${httpVersion === '2' ? 'gRPC' : 'POST'} /process.Process/Start: 200`,
    )
  })

  test('a failure has the output, and says what failed', async ({ create }) => {
    const sandbox = await create({ httpVersion })
    const error = await failure(sandbox.commands.run('echo out; echo why >&2; exit 3'))
    expect(error).toBeInstanceOf(sdk.CommandExitError)
    expect(error).toMatchObject({
      ...{ message: 'exit status 3\nwhy', exitCode: 3, stdout: 'out\n', stderr: 'why\n' },
      ...{ code: 'command_failed', operation: 'commands.run', sandboxId: sandbox.sandboxId },
    })
    const missing = await failure(sandbox.commands.run(['no-such-prögram']))
    expect(missing).toBeInstanceOf(sdk.InvalidArgumentError)
    expect(missing).toBeInstanceOf(sdk.CommandError)
    expect(missing).not.toBeInstanceOf(sdk.CommandExitError)
    expect(missing).not.toBeInstanceOf(sdk.FilesystemError)
    expect(missing.message).toContain('prögram')
  })

  test('a timeout kills the command', async ({ create }) => {
    const sandbox = await create({ httpVersion })
    const error = await failure(sandbox.commands.run('sleep 100', { timeoutMs: 200 }))
    expect(error).toMatchObject({
      name: 'TimeoutError',
      hint: expect.stringContaining('timeoutMs') as string,
    })
    expect(await sandbox.commands.list()).toEqual([])
  })

  test('much output arrives whole, though another command is not being read', async ({
    create,
  }) => {
    const sandbox = await create({ httpVersion })
    await using stuck = await sandbox.commands.run('yes', {
      background: true,
      onStdout: () => new Promise(() => {}),
    })
    expect((await sh(sandbox, 'yes é | head -c 24000000')) === 'é\n'.repeat(8e6)).toBe(true)
    expect(stuck.stdout.length).toBeLessThan(8e6)
  })

  test('many commands run at once under one signal', async ({ create }) => {
    const sandbox = await create({ httpVersion })
    const { signal } = new AbortController()
    const numbers = Array.from({ length: 120 }, (_, n) => `${n}`)
    const results = await Promise.all(
      numbers.map((n) => sandbox.commands.run(['printf', n], { signal })),
    )
    expect(results.map((each) => each.stdout)).toEqual(numbers)
  })

  test('a call to a sandbox that has ended says so', async ({ create }) => {
    const sandbox = await create({ httpVersion })
    const waiting = failure((await sandbox.commands.run('sleep 100', { background: true })).wait())
    await sandbox.kill()
    for (const error of [await waiting, await failure(sandbox.commands.list())]) {
      expect(error).toBeInstanceOf(sdk.SandboxNotRunningError)
      expect(error).not.toBeInstanceOf(sdk.CommandError)
    }
  })
})

test('options reach the command, and a list needs no quoting', async ({ sandbox }) => {
  const opts = { user: 'root', cwd: '/tmp', envs: { A: 'b c' }, shell: ['/bin/sh', '-c'] }
  expect((await sandbox.commands.run('echo $0 $(whoami) $PWD $A', opts)).stdout).toBe(
    '/bin/sh root /tmp b c\n',
  )
  expect((await sandbox.commands.run(['echo', '$A; *'])).stdout).toBe('$A; *\n')
})

test('output is text, bytes or not kept', async ({ sandbox }) => {
  const split = String.raw`printf '\xe2\x82'; sleep 0.1; printf '\xac\xff\xe2'`
  expect(await sh(sandbox, split)).toBe('€\ufffd\ufffd')
  const { stdout } = await sandbox.commands.run(split, { text: false })
  expect([...stdout]).toEqual([0xe2, 0x82, 0xac, 0xff, 0xe2])
  const seen: string[] = []
  const result = await sandbox.commands.run('echo a', {
    retainOutput: false,
    onStdout: (text) => seen.push(text),
  })
  expect([result.stdout, seen]).toEqual([undefined, ['a\n']])
})

test('a handle is iterated from its start, and the loop ends as wait does', async ({ sandbox }) => {
  const handle = await sandbox.commands.run('echo a; sleep 0.1; echo b >&2', { background: true })
  const pieces = [
    { stream: 'stdout', data: 'a\n' },
    { stream: 'stderr', data: 'b\n' },
  ]
  expect(await all(handle)).toEqual(pieces)
  expect(await all(handle)).toEqual(pieces)
  const failing = await sandbox.commands.run('exit 2', { background: true })
  expect(await failure(all(failing))).toMatchObject({ exitCode: 2 })
})

test('a slow loop holds the command back, and loses nothing', async ({ sandbox }) => {
  const command = 'head -c 40M /dev/zero; touch done'
  const handle = await sandbox.commands.run(command, {
    background: true,
    retainOutput: false,
    text: false,
  })
  let size = 0
  for await (const { data } of handle) {
    if (!size) expect(await sh(sandbox, 'sleep 0.5; ls')).toBe('')
    size += data.length
  }
  expect(size).toBe(40 << 20)
})

test('input is sent in order, at once or through a handle', async ({ sandbox }) => {
  const handle = await sandbox.commands.run('cat', { background: true, stdin: true })
  await handle.sendStdin('a')
  await sandbox.commands.sendStdin(handle.pid, new Uint8Array(3 << 20).fill(98))
  const input = sandbox.commands.streamInput(handle.pid)
  const reused = Buffer.alloc(1)
  for (const letter of 'cde') await input.send(reused.fill(letter))
  await input.close()
  expect(await failure(input.send('f'))).toMatchObject({ name: 'CommandError', code: 'closed' })
  await sandbox.commands.closeStdin(handle.pid)
  expect((await handle.wait()).stdout === `a${'b'.repeat(3 << 20)}cde`).toBe(true)
  const late = sandbox.commands.streamInput(handle.pid)
  await late.send('f')
  expect(await failure(late.close())).toBeInstanceOf(sdk.NotFoundError)
})

test('connect goes on where a disconnected handle stopped', async ({ sandbox }) => {
  const first = await sandbox.commands.run('cat', { background: true, stdin: true })
  await first.sendStdin('one')
  await expect.poll(() => first.stdout).toBe('one')
  await first.disconnect()
  expect(await failure(first.wait())).toMatchObject({ code: 'closed' })
  await first.sendStdin('two')
  const second = await sandbox.commands.connect(first.pid, { timeoutMs: 500 })
  expect(await failure(second.wait())).toBeInstanceOf(sdk.TimeoutError)
  expect(second.stdout).toBe('two')
  await first.sendStdin('three')
  await first.closeStdin()
  expect((await (await sandbox.commands.connect(first.pid)).wait()).stdout).toBe('three')
})

test('signals, kill and `await using` end a command', async ({ sandbox }) => {
  const { commands } = sandbox
  const trapping = await commands.run('trap "exit 7" USR1; echo up; while :; do sleep 0.05; done', {
    background: true,
  })
  await expect.poll(() => trapping.stdout).toBe('up\n')
  expect(await trapping.sendSignal('SIGUSR1')).toBe(true)
  expect(await failure(trapping.wait())).toMatchObject({ exitCode: 7 })
  expect(await commands.kill(trapping.pid)).toBe(false)
  {
    await using sleeper = await commands.run(['sleep', '100'], { background: true, cwd: '/tmp' })
    expect(await commands.list()).toMatchObject([
      { pid: sleeper.pid, cmd: 'sleep', args: ['100'], cwd: '/tmp' },
    ])
  }
  await expect.poll(() => commands.list()).toEqual([])
})

test('an abort rejects with its reason, and leaves the command running', async ({ sandbox }) => {
  const controller = new AbortController()
  const reason = new Error('enough')
  const opts = { signal: controller.signal, onStdout: () => controller.abort(reason) }
  expect(await failure(sandbox.commands.run('echo up; sleep 100', opts))).toBe(reason)
  expect(await failure(sandbox.commands.run('touch ran', opts))).toBe(reason)
  expect(await sandbox.commands.list()).toHaveLength(1)
  expect(await sandbox.files.exists('ran')).toBe(false)
})

test("a wait's own signal leaves the handle usable, and a callback's error ends it", async ({
  sandbox,
}) => {
  const handle = await sandbox.commands.run('cat', { background: true, stdin: true })
  expect(await failure(handle.wait({ signal: AbortSignal.timeout(20) }))).toMatchObject({
    name: 'TimeoutError',
  })
  await handle.closeStdin()
  expect((await handle.wait()).exitCode).toBe(0)
  const mine = new Error('mine')
  expect(
    await failure(sandbox.commands.run('echo', { onStdout: () => Promise.reject(mine) })),
  ).toBe(mine)
})

test('a callback that never returns holds up neither an abort nor a disconnect', async ({
  sandbox,
}) => {
  const never = new Promise(() => {})
  const stuck = () => {
    const controller = new AbortController()
    return { signal: controller.signal, onStdout: () => (controller.abort('enough'), never) }
  }
  expect(await failure(sandbox.commands.run('echo', stuck()))).toBe('enough')
  expect(await failure(sandbox.runCode('echo', { ...stuck(), language: 'bash' }))).toBe('enough')
  const handle = await sandbox.commands.run('echo; sleep 100', {
    background: true,
    onStdout: () => never,
  })
  await expect.poll(() => handle.stdout).toBe('\n')
  await handle.disconnect()
  expect(await failure(handle.wait())).toMatchObject({ code: 'closed' })
})

test('a terminal is typed into, resized, joined and killed', async ({ sandbox }) => {
  let screen = ''
  const onData = (data: Uint8Array) => (screen += Buffer.from(data).toString())
  const first = await sandbox.pty.create({ cols: 80, rows: 24, onData })
  await sandbox.pty.resize(first.pid, { cols: 100, rows: 30 })
  await sandbox.pty.sendInput(first.pid, 'stty size\n')
  await expect.poll(() => screen).toContain('30 100')
  await first.disconnect()
  const second = await sandbox.pty.connect(first.pid, { onData })
  await using typing = sandbox.pty.streamInput(first.pid)
  await typing.send('echo $TERM\n')
  await expect.poll(() => screen).toContain('xterm-256color')
  expect(await sandbox.pty.kill(first.pid)).toBe(true)
  expect(await failure(second.wait())).toMatchObject({ exitCode: -1 })
  const pieces = await all(await sandbox.pty.create({ cols: 9, rows: 9, cmd: ['echo', 'hi'] }))
  expect(Buffer.concat(pieces.map((each) => each.data as Uint8Array)).toString()).toBe('hi\r\n')
})

test('bad arguments are refused before anything is sent', async ({
  sandbox: { commands, pty },
}) => {
  const attempts = [
    commands.run([]),
    commands.run(['a'], { shell: ['sh'] }),
    commands.run('true', { timeoutMs: -1 }),
    commands.run('true', { requestTimeoutMs: NaN }),
    commands.run('true', { user: 'a\nb' }),
    commands.run('true', { envs: { A: 1 as never } }),
    commands.run('\ud800'),
    commands.kill(-1),
    commands.sendSignal(1, 'SIGSTOP' as never),
    commands.sendStdin(1, 5 as never),
    pty.create({ cols: 1.5, rows: 1 }),
  ]
  for (const error of await Promise.all(attempts.map((each) => failure(each)))) {
    expect(error).toMatchObject({
      code: 'invalid_argument',
      operation: expect.stringMatching(/^(commands|pty)\./) as string,
    })
  }
})
