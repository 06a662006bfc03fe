/** Which of the context's files a build needs. */
import { existsSync, type Stats } from 'node:fs'
import { lstat, readdir, readlink, realpath, stat } from 'node:fs/promises'
import { isAbsolute, join, posix, sep } from 'node:path'
import { Glob } from '../files/glob.js'
import { contentOf, invalid } from './arguments.js'
import { Dockerignore, type Part } from './patterns.js'

const MAX_LINKS = 40 // in one path, as in Linux
const MAX_WAYS = 256 // to one link, each of which gives what is behind it another path

/**
 * What becomes of a symlink that is named. `confine` is Docker's way: the link is kept, and so is
 * what it would lead to if the context were the root.
 */
type Links = 'keep' | 'resolve' | 'confine'

const parentOf = (path: string) => path.slice(0, Math.max(path.lastIndexOf('/'), 0))
const orNothing = () => undefined

export function ignoredIn(
  root: string,
  dockerfile: string | undefined,
  more: string[],
): Dockerignore {
  const candidates = [
    ...(dockerfile ? [`${dockerfile}.dockerignore`] : []),
    join(root, '.dockerignore'),
  ]
  const file = candidates.find((each) => existsSync(each))
  // E2B takes absolute paths among a program's patterns.
  const rooted = more.map((each) => {
    const sign = each.startsWith('!') ? '!' : ''
    return each.startsWith(sign + root + sep) ? sign + each.slice(sign.length + root.length) : each
  })
  return new Dockerignore(
    [...(file ? contentOf(file).split('\n') : []), ...rooted],
    file ?? 'the program',
  )
}

/** Paths are relative to the root, with `/` between their parts. The root's own is empty. */
export class Selection {
  readonly entries = new Map<string, Stats>()
  /** With several `**`, `..` or links, the ways that lead to one folder multiply. */
  private readonly visited = new Set<string>()
  /** The paths by which each link to a folder has been passed, by where the link really is. */
  private readonly ways = new Map<string, Set<string>>()

  constructor(
    readonly root: string,
    private readonly ignored: Dockerignore,
    private readonly links: Links,
    private readonly signal?: AbortSignal,
  ) {}

  /** Takes what matches beneath `folder`, with all that is in it and the folders above it. */
  async add(parts: Part[], folder = '', links = 0): Promise<void> {
    const written = parts.map((each) => (each instanceof Glob ? [each.pattern] : each))
    const visit = JSON.stringify([written, folder, links])
    if (this.visited.has(visit)) return
    this.visited.add(visit)
    const [part, ...rest] = parts
    if (part === undefined) return this.takeAll(folder, [])
    if (part === '' || part === '.') return this.add(rest, folder, links)
    if (part === '..') {
      await this.take(folder)
      return this.add(rest, parentOf(folder), links)
    }
    if (typeof part === 'string') return this.enter(posix.join(folder, part), rest, links)
    if (part === null) await this.add(rest, folder)
    for (const path of part || rest.length ? await this.children(folder) : []) {
      if (part?.depthsIn(posix.basename(path)).length) await this.enter(path, rest, links)
      else if (!part && (await lstat(join(this.root, path))).isDirectory())
        await this.add(parts, path)
    }
  }

  private async enter(path: string, rest: Part[], links: number): Promise<void> {
    const place = join(this.root, path)
    const status = this.isOfUse(path) ? await lstat(place).catch(orNothing) : undefined
    if (!status) return
    if (this.links === 'confine' && status.isSymbolicLink()) {
      if (!(await this.take(path)) || links >= MAX_LINKS) return
      const target = await readlink(place)
      await this.add(
        [...target.split(sep), ...rest],
        isAbsolute(target) ? '' : parentOf(path),
        links + 1,
      )
    } else if (!rest.length || (await stat(place).catch(orNothing))?.isDirectory()) {
      if (rest.length && status.isSymbolicLink()) await this.pass(path)
      await this.add(rest, path, links)
    }
  }

  private async pass(path: string): Promise<void> {
    const link = join(await realpath(join(this.root, parentOf(path))), posix.basename(path))
    const ways = (this.ways.get(link) ?? new Set<string>()).add(path)
    this.ways.set(link, ways)
    if (ways.size > MAX_WAYS) {
      const message = `the pattern reaches the symlink ${link} in more than ${MAX_WAYS} ways`
      throw invalid(message, 'Ignore it, or use fewer wildcards.')
    }
  }

  private isOfUse(path: string): boolean {
    return !this.ignored.matches(path) || this.ignored.mayKeepUnder(path)
  }

  private async children(folder: string): Promise<string[]> {
    this.signal?.throwIfAborted()
    const names = await readdir(join(this.root, folder))
    return names.map((name) => posix.join(folder, name)).filter((path) => this.isOfUse(path))
  }

  private async status(path: string): Promise<Stats> {
    const place = join(this.root, path)
    return path && this.links !== 'resolve' ? lstat(place) : stat(place).catch(() => lstat(place))
  }

  private async take(path: string, status?: Stats): Promise<boolean> {
    if (!path || this.ignored.matches(path)) return false
    this.entries.set(path, status ?? (await this.status(path)))
    for (
      let above = parentOf(path);
      above && !this.entries.get(above)?.isDirectory();
      above = parentOf(above)
    ) {
      this.entries.set(above, await stat(join(this.root, above)))
    }
    return true
  }

  private async takeAll(path: string, above: Stats[]): Promise<void> {
    const status = await this.status(path)
    if (!(status.isDirectory() || status.isFile() || status.isSymbolicLink())) return
    await this.take(path, status)
    if (!status.isDirectory()) return
    if (above.some(({ dev, ino }) => dev === status.dev && ino === status.ino)) {
      const message = `${join(this.root, path)} leads back to a folder above it`
      throw invalid(message, 'Ignore it, or do not resolve symlinks.')
    }
    for (const child of await this.children(path)) await this.takeAll(child, [...above, status])
  }
}
