/**
 * Patterns for paths. Every way to match is followed at once, so the time is at worst the pattern's
 * length times the path's. As a regular expression, a few wildcards could take hours over one name.
 */

const IN_NAME = Symbol('any characters but /')
const ANYTHING = Symbol('any characters')
const OPTIONAL = Symbol('the next two steps can be skipped')

/** A character, a set of them, or one of the above. */
type Step = string | RegExp | symbol

/** An escape, a set, a wildcard for folders, or one character. */
export const TOKEN = /\\(.)|\[(\^?)((?:\\.|[^\]\\])+)\]|\*\*\/?|./gsu

function setOf(negated: string, set: string): RegExp {
  const members = set.replace(/\\?(.)/gsu, (whole, each: string) =>
    whole === '-' ? '-' : `\\u{${each.codePointAt(0)?.toString(16)}}`,
  )
  return new RegExp(`[${negated}${members}]`, 'u')
}

/** As Docker reads one: Go's `filepath.Match`, with `**` for any number of folders. */
export class Glob {
  private readonly steps: Step[] = []
  /** What every match holds. Looking for it settles most paths. */
  private readonly fixed: string = ''

  /** @throws SyntaxError If a range runs backwards. */
  constructor(readonly pattern: string) {
    let run = ''
    for (const { 0: token, 1: escaped, 2: negated = '', 3: set, index } of pattern.matchAll(
      TOKEN,
    )) {
      if (set) this.steps.push(setOf(negated, set))
      else if (token === '?') this.steps.push(/[^/]/u)
      else if (token === '*') this.steps.push(IN_NAME)
      else if (token.startsWith('**')) {
        const isLast = index + token.length === pattern.length
        this.steps.push(...(isLast ? [ANYTHING] : [OPTIONAL, ANYTHING, '/']))
      } else {
        this.steps.push(escaped ?? token)
        run += escaped ?? token
        if (run.length > this.fixed.length) this.fixed = run
        continue
      }
      run = ''
    }
  }

  /** Which match, of `path` and the folders above it. The topmost is 1. */
  depthsIn(path: string): number[] {
    const depths: number[] = []
    if (!path.includes(this.fixed)) return depths
    let places = new Set([0])
    let depth = 0
    for (const character of `${path}/`) {
      const isSlash = character === '/'
      const next = new Set<number>()
      if (isSlash) depth++
      // This also visits the places that are added on the way.
      for (const at of places) {
        const step = this.steps[at]
        if (step === undefined) {
          if (isSlash) depths.push(depth)
        } else if (step === OPTIONAL) {
          places.add(at + 1).add(at + 3)
        } else if (typeof step === 'symbol') {
          places.add(at + 1)
          if (step === ANYTHING || !isSlash) next.add(at)
        } else if (typeof step === 'string' ? step === character : step.test(character)) {
          next.add(at + 1)
        }
      }
      if (!(places = next).size) break
    }
    return depths
  }
}
