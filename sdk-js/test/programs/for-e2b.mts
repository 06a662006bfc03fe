// A program written for E2B. The tests run it as it is, and with only its imports changed.
import { Sandbox as Interpreter } from '@e2b/code-interpreter'
import {
  Sandbox,
  CommandExitError,
  type CommandHandle,
  FileNotFoundError,
  FileType,
  Secret,
  Template,
  Volume,
} from 'e2b'

const name = `program-${Date.now()}-${process.pid}`
const say = (...facts: unknown[]) => console.log(JSON.stringify(facts))
const ended = async (handle: CommandHandle) => (await handle.wait()).stdout

await Template.build(
  Template().fromBaseImage().setEnvs({ BUILT: 'yes' }).runCmd('touch ~/built'),
  name,
)
const volume = await Volume.create(name)
await volume.writeFile('/sales.csv', 'month,total\nJan,120\nFeb,150\n')
const sandbox = await Sandbox.create(name, {
  timeoutMs: 60_000,
  metadata: { name },
  volumeMounts: { '/data': volume },
})
try {
  say((await sandbox.commands.run('ls; wc -l </data/sales.csv')).stdout, await sandbox.isRunning())
  await sandbox.commands.run('echo no >&2; exit 3').catch((error) => {
    if (error instanceof CommandExitError)
      say(error.exitCode, error.stderr, error.message.startsWith('exit status 3'))
  })
  const sorter = await sandbox.commands.run('sort', { background: true, stdin: true })
  await sandbox.commands.sendStdin(sorter.pid, 'b\na\n')
  await sorter.closeStdin()
  say(await ended(sorter))

  let screen = ''
  const terminal = await sandbox.pty.create({
    cols: 91,
    rows: 17,
    onData: (data) => void (screen += new TextDecoder().decode(data)),
  })
  await sandbox.pty.sendInput(terminal.pid, new TextEncoder().encode('stty size; exit\n'))
  say(await ended(terminal), screen.includes('17 91'))

  let heard: (name: string) => void
  const event = new Promise<string>((resolve) => (heard = resolve))
  const watch = await sandbox.files.watchDir('.', ({ name }) => heard(name))
  await sandbox.files.makeDir('repo')
  say(await event)
  await watch.stop()
  say(await sandbox.files.write([{ path: 'repo/a', data: new Blob(['text']) }]))
  say(
    (await sandbox.files.list('repo')).map((each) => [
      each.name,
      each.type === FileType.FILE,
      each.size,
    ]),
  )
  say(await new Response(await sandbox.files.read('repo/a', { format: 'stream' })).text())
  say(await sandbox.files.read('missing').catch((error) => error instanceof FileNotFoundError))
  await sandbox.git.init('repo')
  say((await sandbox.git.status('repo')).fileStatus)

  say(
    await sandbox.pause(),
    (await Sandbox.list({ query: { metadata: { name } } }).nextItems()).map((each) => each.state),
  )
  say(await (await Sandbox.connect(sandbox.sandboxId)).files.read('repo/a'))
} finally {
  say(await sandbox.kill(), await Volume.destroy(volume.volumeId))
}
say((await Secret.create(name, 'value')).version, Secret.fill('key'), await Secret.destroy(name))

const notebook = await Interpreter.create()
try {
  await notebook.runCode(
    "import pandas as pd; sales = pd.DataFrame({'month': ['Jan'], 'total': [120]})",
  )
  const { results, logs } = await notebook.runCode(
    "print('drawing'); sales.plot.bar(x='month', y='total');",
  )
  say(logs.stdout.join(''), results[0]?.formats(), results[0]?.chart?.elements)
  const context = await notebook.createCodeContext({ language: 'javascript' })
  say(
    (await notebook.runCode('6 * 7', { context })).text,
    (await notebook.runCode('1 / 0')).error?.name,
  )
} finally {
  await notebook.kill()
}
