/** Whole folders, through the sandbox's own tar. As a command's input and output, they resume. */
import { randomUUID } from 'node:crypto'
import { mkdir, open, rm, stat } from 'node:fs/promises'
import { join } from 'node:path'
import { Output } from '../commands/output.js'
import { closeStdin, describe, feed, sendSignal } from '../commands/processes.js'
import type { Call } from '../core/call.js'
import { hasCode } from '../core/failures.js'
import type { Link } from '../core/link.js'
import { isSystemError, localFailure } from '../core/local.js'
import { NotEnoughSpaceError, NotFoundError } from '../errors.js'
import { Ignore } from './ignore.js'
import { membersOf, UnsafeArchive } from './members.js'
import { Archive, inPieces } from './packing.js'
import type { DownloadDirOpts, TransferResult, UploadDirOpts } from './types.js'
import { unpack } from './unpacking.js'

const MAX_COMPLAINTS = 64 << 10
// GNU tar's status is 1 after these, and the archive is sound.
const HARMLESS = /changed as we read it|removed before we read it|socket ignored/

function explained(call: Call, cause: unknown): unknown {
  if (cause instanceof UnsafeArchive) {
    return call.failed(`the sandbox sent an archive that is refused: ${cause.message}`, {
      code: 'bad_archive',
      hint: 'Download less, or raise `maxBytes`. A bad name means that its tar was tampered with.',
    })
  }
  return isSystemError(cause) ? call.failed(cause.message, localFailure(cause)) : cause
}

export async function survey(call: Call, folder: string, opts: UploadDirOpts): Promise<Archive> {
  if (!(await stat(folder).catch(() => undefined))?.isDirectory()) {
    const hint = 'For one file, use `files.write`.'
    throw call.invalid(`${JSON.stringify(folder)} is not a folder on this machine`, { hint })
  }
  return new Archive(folder, call.signal).survey(new Ignore(call, opts.ignore)).catch((error) => {
    throw explained(call, error)
  })
}

function startTar(link: Link, call: Call, args: string[], cwd: string, user?: string) {
  const process = describe(call, ['tar', ...args], { cwd, envs: { LC_ALL: 'C', TAR_OPTIONS: '' } })
  call.progress()
  return Output.start(link, call, { process, stdin: true }, { user, timeoutMs: 0 })
}

async function abandon(tar: Output): Promise<void> {
  if (tar.ended) return
  const call = tar.link.call(tar.call.operation, { requestTimeoutMs: 5000 })
  await sendSignal(tar.link, call, tar.pid, 'SIGKILL').catch(() => {})
  await tar.leave()
}

/** Gives what tar writes, and then throws if it has failed. */
async function* outputOf(tar: Output): AsyncGenerator<Buffer, void> {
  let complaints = ''
  let event
  while (!('exitCode' in (event = await tar.next()))) {
    const { buffer, byteOffset, length } = event.data
    const data = Buffer.from(buffer, byteOffset, length)
    if (event.stream === 'stdout') yield data
    else complaints = (complaints + data.toString()).slice(0, MAX_COMPLAINTS)
  }
  const lines = complaints.split('\n').filter((line) => line && !HARMLESS.test(line))
  if (event.exitCode === 0 || (event.exitCode === 1 && complaints && !lines.length)) return
  // The log may have dropped the first part of a line.
  const message = lines.find((line) => line.startsWith('tar: ')) ?? `tar failed: ${event.error}`
  if (complaints.includes('No space left') || event.error?.includes('disk')) {
    throw tar.call.error(NotEnoughSpaceError, message)
  }
  const hint = "If the rights are lacking, pass user: 'root'."
  throw tar.call.failed(message, { code: 'transfer_failed', hint })
}

export async function upload(
  link: Link,
  call: Call,
  archive: Archive,
  path: string,
  opts: UploadDirOpts,
): Promise<TransferResult> {
  const another = () => link.call(call.operation, opts)
  let tar = await startTar(link, call, ['-xpf', '-', '--no-same-owner'], path, opts.user)
  try {
    await tar.leave() // or it would stall once its complaints had filled its log
    try {
      for await (const piece of inPieces(archive.blocks())) {
        await feed(link, call.operation, tar.pid, 'stdin', piece, opts)
        await call.awaiting(
          opts.onProgress?.({ bytes: archive.result.bytes, totalBytes: archive.totalBytes }),
        )
      }
      await closeStdin(link, another(), tar.pid)
    } catch (error) {
      // If tar has ended, its status says why.
      if (!(hasCode(error, 'failed_precondition') || error instanceof NotFoundError)) throw error
    }
    tar = await Output.connect(link, another(), tar.pid, 0)
    for (const rest = outputOf(tar); !(await rest.next()).done;);
    return archive.result
  } catch (error) {
    throw explained(call, error)
  } finally {
    await abandon(tar)
  }
}

export async function download(
  link: Link,
  call: Call,
  path: string,
  folder: string,
  { maxBytes = 16 * 2 ** 30, ignore: patterns, user, onProgress }: DownloadDirOpts,
): Promise<TransferResult> {
  if (!(maxBytes >= 0)) throw call.invalid('maxBytes must be a number, 0 or more')
  const ignore = new Ignore(call, patterns)
  const excluded = ignore.plainNames().map((name) => `--exclude=${name}`)
  const tar = await startTar(link, call, ['-cf', '-', ...excluded, '.'], path, user)
  let spool
  try {
    // Not in /tmp, which may be memory. With no name, it is neither left behind nor overwritten.
    await mkdir(folder, { recursive: true })
    const name = join(folder, `.sandlot-${randomUUID()}`)
    spool = await open(name, 'wx+', 0o600)
    await rm(name)
    let bytes = 0
    for await (const piece of inPieces(outputOf(tar))) {
      if ((bytes += piece.length) > maxBytes)
        throw new UnsafeArchive('it is larger than `maxBytes`')
      await spool.writeFile(piece)
      await call.awaiting(onProgress?.({ bytes }))
    }
    const members = await membersOf(spool, ignore, maxBytes, call.signal)
    return await unpack(spool, members, folder, call.signal)
  } catch (error) {
    throw explained(call, error)
  } finally {
    await spool?.close()
    await abandon(tar)
  }
}
