import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'

export const REPO = fileURLToPath(new URL('../../../', import.meta.url))

/** A real server, through the Python tests' harness. Stopping it fails if anything is left. */
export async function startServer(settings: object) {
  const child = spawn('.venv/bin/python', ['-m', 'tests.for_node', JSON.stringify(settings)], {
    cwd: REPO,
    stdio: ['pipe', 'pipe', 'inherit'],
  })
  const exited = once(child, 'exit')
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]()
  const serving = async () => {
    const line = await lines.next()
    if (line.done) throw new Error('the server did not start')
    return JSON.parse(line.value) as { env: Record<string, string>; dataDir: string }
  }
  const { env, dataDir } = await serving()
  return {
    env,
    dataDir,
    opts: { apiUrl: env.SANDLOT_URL, apiKey: env.SANDLOT_API_KEY },
    async crashAndRestart() {
      child.stdin.write('\n')
      await serving()
    },
    async stop() {
      child.stdin.end()
      if ((await exited)[0] !== 0) throw new Error('the server did not stop cleanly')
    },
  }
}
