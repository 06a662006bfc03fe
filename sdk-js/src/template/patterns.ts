/** Paths with wildcards, as a COPY and a .dockerignore name them. */
import { posix, sep } from 'node:path'
import { invalid } from './arguments.js'

/** One component: a name, a pattern for names, or null for any number of folders. */
export type Part = string | RegExp | null

const TOKEN = /\\(.)|\[(\^?)((?:\\.|[^\]\\])+)\]|\*\*\/?|./gsu

const literal = (character: string) => `\\u{${character.codePointAt(0)?.toString(16)}}`

function compiled(pattern: string, where: string): RegExp {
  const translated = (token: string, escaped?: string, negated?: string, set?: string, at = 0) => {
    if (set) {
      const members = set.replace(/\\?(.)/gsu, (whole, each: string) =>
        whole === '-' ? '-' : literal(each),
      )
      return `[${negated}${members}]`
    }
    if (token.startsWith('**')) return at + token.length === pattern.length ? '.*' : '(?:.*/)?'
    return token === '*' ? '[^/]*' : token === '?' ? '[^/]' : literal(escaped ?? token)
  }
  try {
    return new RegExp(`^${pattern.replace(TOKEN, translated)}$`, 'su')
  } catch {
    throw invalid(`${JSON.stringify(pattern)} is not a pattern`, `Correct it${where}.`)
  }
}

const partOf = (name: string): Part =>
  /[*?[\\]/.test(name) ? compiled(name.replace(/\*+/g, '*'), '') : name

/** As Go's `filepath.Match` reads it. */
export const ofDockerfile = (pattern: string): Part[] => pattern.split('/').map(partOf)

/** As a shell with `globstar` and `dotglob` reads it. */
export function ofBuilder(pattern: string): Part[] {
  const components = posix
    .normalize(pattern)
    .replace(/(?<=.)\/$/, '')
    .replaceAll('[!', '[^')
    .split('/')
  return components.map((each) => (each === '**' ? null : partOf(each)))
}

/** As in Docker, a pattern starts at the context's root, and the last one that matches decides. */
export class Dockerignore {
  private readonly rules: { keeps: boolean; pattern: RegExp; fixed: string }[]

  constructor(lines: string[], source: string) {
    const wanted = lines.filter((line) => !line.startsWith('#')).map((line) => line.trim())
    this.rules = wanted.filter(Boolean).map((line) => {
      const keeps = line.startsWith('!')
      const written = line.slice(Number(keeps)).trim().replaceAll(sep, '/')
      const path = posix.normalize(written).replace(/^\/(?=.)|(?<=.)\/$/g, '')
      // Taking these as plain text could send a file that was meant to be left out.
      if (
        !written ||
        /[[\\]/.test(path.replace(TOKEN, (token) => (token.length > 1 ? '' : token)))
      ) {
        throw invalid(`${JSON.stringify(line)} is not a pattern`, `Correct it in ${source}.`)
      }
      // Docker takes `**.log` as a suffix, and `a**b` as `a**/b`.
      const pattern = compiled(path.replace(/^\*\*(?=[^/*?[\\]+$)/, '**/*'), ` in ${source}`)
      return { keeps, pattern, fixed: path.replace(/[*?[\\].*/s, '') }
    })
  }

  /** A rule that has turned the verdict on a folder holds for all that is in it. */
  matches(path: string): boolean {
    const holding = new Set<object>()
    let ignored = false
    let place = ''
    for (const part of path.split('/')) {
      place += place ? `/${part}` : part
      ignored = this.rules.reduce((verdict, rule) => {
        if (rule.keeps === verdict && rule.pattern.test(place)) holding.add(rule)
        return holding.has(rule) ? !rule.keeps : verdict
      }, false)
    }
    return ignored
  }

  /** Whether an exception might keep something in this ignored folder. */
  mayKeepUnder(folder: string): boolean {
    const prefix = `${folder}/`
    return this.rules.some(
      ({ keeps, fixed }) => keeps && (fixed.startsWith(prefix) || prefix.startsWith(fixed)),
    )
  }
}
