/** Which of a folder's entries to leave out. */
import type { Call } from '../core/call.js'
import { Glob } from './glob.js'

const MAX_PATTERNS = 10_000
// In git's sets, `!` negates, `]` can come first, and there are POSIX's classes.
const TOKEN = /\\.|\[([!^]?)(\]?(?:\[:\w+:\]|\\.|[^\]\\])*)\]|\*+/gsu
const CLASSES = new Map(
  Object.entries({
    ...{ alnum: '0-9A-Za-z', alpha: 'A-Za-z', blank: ' \t', cntrl: '\0-\x1f\x7f', digit: '0-9' },
    ...{ graph: '!-~', lower: 'a-z', print: ' -~', punct: '!-/:-@[-`{-~', space: ' \t\n\r' },
    ...{ upper: 'A-Z', xdigit: '0-9A-Fa-f' },
  }),
)

/** One line of a .gitignore, in `Glob`'s spelling. */
function ruleOf(line: string) {
  const keeps = line.startsWith('!')
  const written = line.slice(Number(keeps)).replace(/(\\.)| +$/gs, '$1')
  const path = written.replace(/\/$/, '')
  const rooted = path.includes('/') ? path.replace(/^\//, '') : `**/${path}`
  const translated = (token: string, negated?: string, set?: string, at = 0) => {
    if (set) {
      const members = set.replace(/\[:(\w+):\]/g, (all, name: string) => CLASSES.get(name) ?? all)
      return `[${negated && '^/'}${members.replace(/^[\]-]/, '\\$&')}]`
    }
    if (!token.startsWith('*')) return token
    const isAlone = [rooted[at - 1], rooted[at + token.length]].every(
      (each) => !each || each === '/',
    )
    return isAlone && token.length > 1 ? '**' : '*'
  }
  const glob = /[^/]$/.test(path) ? new Glob(rooted.replace(TOKEN, translated)) : undefined
  return { keeps, onlyFolders: written !== path, glob }
}

export class Ignore {
  private readonly lines: readonly string[]
  private readonly rules: ReturnType<typeof ruleOf>[]

  constructor(call: Call, patterns: string | readonly string[] = []) {
    const lines =
      typeof patterns === 'string' ? patterns.replace(/^\uFEFF/, '').split(/\r\n?|\n/) : patterns
    const usable = Array.isArray(lines) && lines.every((each) => typeof each === 'string')
    if (!usable || lines.length > MAX_PATTERNS) {
      throw call.invalid(`\`ignore\` takes up to ${MAX_PATTERNS} patterns, as a list or as text`)
    }
    // As splitting a file at `\n` leaves them.
    this.lines = lines.map((line) => line.replace(/^\uFEFF|\r?\n?$/g, ''))
    this.rules = this.lines
      .filter((line) => !line.startsWith('#'))
      .map((line) => {
        try {
          return ruleOf(line)
        } catch {
          throw call.invalid(`${JSON.stringify(line)} in \`ignore\` is not a pattern`)
        }
      })
  }

  /** `name` is relative. As in git, all that is in a folder that matches is ignored too. */
  matches(name: string, isFolder: boolean): boolean {
    const ignoredAt: boolean[] = []
    let fileDepth
    for (const { keeps, onlyFolders, glob } of this.rules) {
      for (const depth of glob?.depthsIn(name) ?? []) {
        fileDepth ??= isFolder ? 0 : name.split('/').length
        if (!(onlyFolders && depth === fileDepth)) ignoredAt[depth] = !keeps
      }
    }
    return ignoredAt.includes(true)
  }

  /** Patterns that mean the same to tar, such as `node_modules`. It need not send those. */
  plainNames(): string[] {
    if (this.lines.some((line) => line.startsWith('!'))) return []
    return this.lines.filter((line) => /^\.?\w[\w.-]*$/.test(line))
  }
}
