/** The server on this machine: where its URL and key are, whether it runs, and starting it. */
import { spawn } from 'node:child_process'
import { closeSync, openSync, readFileSync, readSync, statSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { parse, TomlError } from 'smol-toml'
import { ConfigurationError } from '../errors.js'

const DEFAULT_FOLDER = '/var/lib/sandlot'
const DEFAULT_CONFIG = '/etc/sandlot/sandlot.toml'
const MAX_FILE = 1 << 20

export const codeOf = (error: unknown) => (error as NodeJS.ErrnoException | undefined)?.code

export const isSystemError = (error: unknown): error is NodeJS.ErrnoException =>
  typeof error === 'object' && error !== null && 'syscall' in error && 'message' in error

/** The details of an error in reading or writing this machine's files. */
export const localFailure = (cause: Error) => ({
  code: 'local_files',
  hint: "Check the local folder's permissions and free space.",
  cause,
})

/** A small file that a person may have saved: UTF-8, or UTF-16 after a byte order mark. */
export function readText(path: string): string {
  const buffer = Buffer.allocUnsafe(MAX_FILE + 1)
  const file = openSync(path, 'r')
  let size = 0
  try {
    for (let more; (more = readSync(file, buffer, size, buffer.length - size, null));) size += more
  } finally {
    closeSync(file)
  }
  if (size > MAX_FILE) throw new Error('it is larger than 1 MiB')
  const mark = size > 1 ? buffer.readUInt16BE() : 0
  const encoding = mark === 0xfffe ? 'utf-16le' : mark === 0xfeff ? 'utf-16be' : 'utf-8'
  return new TextDecoder(encoding, { fatal: true }).decode(buffer.subarray(0, size))
}

function configuredFolder(): unknown {
  const named = process.env.SANDLOT_CONFIG
  const path = named || DEFAULT_CONFIG
  try {
    const settings = parse(readText(path))
    return settings.data_dir ?? settings['data-dir']
  } catch (cause) {
    if (!named && codeOf(cause) === 'ENOENT') return undefined
    const [reason] = (cause as Error).message.split('\n')
    const place = cause instanceof TomlError ? `${path}, line ${cause.line}` : path
    throw new ConfigurationError(`cannot read ${place}: ${reason}`, { hint: 'Correct that file.' })
  }
}

export function dataFolder(): string {
  if (process.platform !== 'linux') {
    throw new ConfigurationError(
      "Sandlot's server runs only on Linux, and no remote one is configured",
      {
        hint: 'Run it on a Linux machine or in a Linux VM, and set SANDLOT_URL and SANDLOT_API_KEY.',
      },
    )
  }
  const named = process.env.SANDLOT_DATA_DIR || configuredFolder()
  return typeof named === 'string' && named ? resolve(named) : DEFAULT_FOLDER
}

/** Tells a living process from a later one with its pid. Undefined if it has ended, or is hidden. */
function birthOf(pid: string): string | undefined {
  try {
    const fields = readFileSync(`/proc/${pid}/stat`, 'latin1')
      .replace(/^.*\) /s, '')
      .split(' ')
    return fields[0] === 'Z' ? undefined : fields[19]
  } catch {
    return undefined
  }
}

let holder: { file: string; pid: string; birth: string } | undefined

/**
 * The server holds a POSIX lock on `url`. Node cannot ask for a lock's holder, so this reads the
 * kernel's list. That takes milliseconds, so a holder is remembered for as long as it lives.
 */
export function isServing(folder: string): boolean {
  let status
  try {
    status = statSync(join(folder, 'url'), { bigint: true })
  } catch (error) {
    if (codeOf(error) !== 'EACCES') return false
    throw new ConfigurationError(`${folder} belongs to another user`, {
      hint: 'Run this with sudo.',
    })
  }
  const { dev, ino } = status
  const file = `${dev} ${ino}`
  if (holder?.file === file && birthOf(holder.pid) === holder.birth) return true
  const hex = (number: bigint) => number.toString(16).padStart(2, '0')
  const device = `${hex((dev >> 8n) & 0xfffn)}:${hex((dev & 0xffn) | ((dev >> 12n) & 0xfff00n))}`
  const lock = new RegExp(`^\\d+: POSIX +ADVISORY +WRITE (\\d+) (\\S+):${ino} `, 'gm')
  for (const [, pid = '', listed] of readFileSync('/proc/locks', 'latin1').matchAll(lock)) {
    // On Btrfs and overlays the list has another device's number. Only root's lock counts then.
    if (listed === device || statSync(`/proc/${pid}`, { throwIfNoEntry: false })?.uid === 0) {
      const birth = birthOf(pid)
      holder = birth ? { file, pid, birth } : undefined
      return true
    }
  }
  return false
}

export function readLine(folder: string, name: 'url' | 'api-key'): string {
  const path = join(folder, name)
  try {
    return readText(path).trim()
  } catch (error) {
    if (codeOf(error) !== 'EACCES') {
      throw new ConfigurationError(`${path} is damaged`, {
        hint: 'Delete it and restart the server.',
      })
    }
    throw new ConfigurationError(`${path} belongs to another user`, {
      hint: `Run this with sudo, or take it over: sudo chown ${process.getuid?.()} ${path}`,
    })
  }
}

/** The local server is the one to use, and it is not serving. */
export class NotRunning extends ConfigurationError {
  constructor(readonly folder: string) {
    const place =
      folder === DEFAULT_FOLDER ? '' : ` --data-dir='${folder.replaceAll("'", `'\\''`)}'`
    super('the local Sandlot server is not running', {
      hint: `Start it with: sudo "$(command -v sandlot)" start${place}`,
    })
  }
}

const starting = new Map<string, Promise<void>>()

/** Through the `sandlot` command, which starts one server however many programs ask. */
export function start(missing: NotRunning): Promise<void> {
  const { folder } = missing
  const work =
    starting.get(folder) ??
    new Promise<void>((resolve, reject) => {
      // What it says on stderr is the progress of a slow first start, or why it failed.
      spawn('sandlot', ['start', `--data-dir=${folder}`], {
        stdio: ['ignore', 'ignore', 'inherit'],
      })
        .on('error', () => reject(missing))
        .on('exit', (status) => {
          const hint = `\`sandlot doctor\` checks this machine. The log is ${folder}/server.log.`
          if (status === 0) resolve()
          else reject(new ConfigurationError('the local server did not start', { hint }))
        })
    }).finally(() => starting.delete(folder))
  starting.set(folder, work)
  return work
}
