/** Paths with wildcards, as a COPY and a .dockerignore name them. */
import { posix, sep } from 'node:path'
import { Glob, TOKEN } from '../files/glob.js'
import { invalid } from './arguments.js'

/** One component: a name, a pattern for names, or null for any number of folders. */
export type Part = string | Glob | null

function compiled(pattern: string, where: string): Glob {
  try {
    return new Glob(pattern)
  } catch {
    throw invalid(`${JSON.stringify(pattern)} is not a pattern`, `Correct it${where}.`)
  }
}

/** Within a name, a run of wildcards is one. An escaped star is no part of a run. */
const singleStars = (name: string) => name.replace(/(\\.)|(\*)+/gs, '$1$2')

const partOf = (name: string): Part =>
  /[*?[\\]/.test(name) ? compiled(singleStars(name), '') : name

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
  private readonly rules: { keeps: boolean; pattern: Glob; fixed: string }[]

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
    const found = this.rules
      .map(({ keeps, pattern }) => ({ keeps, depths: pattern.depthsIn(path), holds: false }))
      .filter(({ depths }) => depths.length)
    let ignored = false
    for (const above of path.split('/').keys()) {
      ignored = found.reduce((verdict, rule) => {
        rule.holds ||= rule.keeps === verdict && rule.depths.includes(above + 1)
        return rule.holds ? !rule.keeps : verdict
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
