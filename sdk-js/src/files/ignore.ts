/** Which of a folder's entries to leave out. */
import ignore from 'ignore'
import type { Call } from '../core/call.js'

const MAX_PATTERNS = 10_000

export class Ignore {
  private readonly lines: readonly string[]
  private readonly rules = ignore({ ignoreCase: false, allowRelativePaths: true })

  constructor(call: Call, patterns: string | readonly string[] = []) {
    this.lines =
      typeof patterns === 'string' ? patterns.replace(/^\uFEFF/, '').split(/\r\n?|\n/) : patterns
    const usable = Array.isArray(this.lines) && this.lines.every((each) => typeof each === 'string')
    if (!usable || this.lines.length > MAX_PATTERNS) {
      throw call.invalid(`\`ignore\` takes up to ${MAX_PATTERNS} patterns, as a list or as text`)
    }
    this.rules.add(this.lines)
  }

  /** `name` is relative. As in git, all that is in a folder that matches is ignored too. */
  matches(name: string, isFolder: boolean): boolean {
    return this.lines.length > 0 && this.rules.ignores(isFolder ? `${name}/` : name)
  }

  /** Patterns that mean the same to tar, such as `node_modules`. It need not send those. */
  plainNames(): string[] {
    if (this.lines.some((line) => line.startsWith('!'))) return []
    return this.lines.filter((line) => /^\.?\w[\w.-]*$/.test(line))
  }
}
