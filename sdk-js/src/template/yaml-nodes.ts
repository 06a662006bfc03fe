/**
 * A YAML file whose values stay the text that was typed, and know their lines. So `1.10`, `on`, `no`
 * and `0755` need no quotes. Nothing is built from a tag or a merge key.
 */
import {
  type Document,
  isAlias,
  isMap,
  isScalar,
  isSeq,
  LineCounter,
  type Node as Parsed,
  parseDocument,
} from 'yaml'
import { TemplateError } from '../errors.js'
import { contentOf, invalid } from './arguments.js'

/** The code of an error that has its line. */
export const LOCATED = 'invalid_yaml'

const QUOTE = 'If it is meant as text, put it in quotes.'
const NULLS = ['', '~', 'null', 'Null', 'NULL']
const MAX_TEXT = 1 << 20
const MAX_ALIASES = 1000 // the library searches the whole file for each
// Pasted from a web page, a no-break space would become part of a key or a value.
const ODD = /[^\P{Cc}\t\n\x85]|^[ -]*(?:\w[\w.-]*: *)?[\xa0\u202f\u3000]/mu

interface Source {
  path: string
  document: Document
  lines: LineCounter
  /** Of text, to which each use of an alias adds. */
  allowance: number
  aliases: number
}

export class Node {
  readonly origin: string
  private readonly node?: Parsed

  /** `name` is what errors call it. */
  constructor(
    private readonly source: Source,
    given: unknown,
    readonly name: string,
    at = 0,
  ) {
    const written = (given ?? undefined) as Parsed | undefined
    this.origin = `${source.path}, line ${source.lines.linePos(written?.range?.[0] ?? at).line}`
    if (isAlias(written) && ++source.aliases > MAX_ALIASES)
      throw this.error(`it has over ${MAX_ALIASES} aliases`)
    this.node = isAlias(written) ? written.resolve(source.document) : written
    if (written && !this.node) throw this.error('a value that begins with * is a YAML alias', QUOTE)
    if (this.node?.tag && this.node.tag !== 'tag:yaml.org,2002:str') {
      throw this.error('a value that begins with ! is a YAML tag', QUOTE)
    }
  }

  get isMapping(): boolean {
    return isMap(this.node)
  }

  get isText(): boolean {
    return !isMap(this.node) && !isSeq(this.node)
  }

  /** Its text, if that has no quotes. */
  private get plain(): string | undefined {
    if (!this.node) return ''
    return isScalar(this.node) && this.node.type === 'PLAIN' ? this.node.source : undefined
  }

  error(cause: string, hint = 'See docs/sandlot-yaml.md.'): TemplateError {
    return new TemplateError(`${this.origin}: ${cause}`, { code: LOCATED, hint })
  }

  text(): string {
    if (this.plain === '')
      throw this.error(`${this.name} has no value`, 'For empty text, write "".')
    if (!isScalar(this.node)) {
      throw this.error(
        `${this.name} must be text, but it ${this.isMapping ? 'has `: ` or braces' : 'is a list'}`,
        QUOTE,
      )
    }
    const text = String(this.node.value)
    if ((this.source.allowance -= text.length) >= 0) return text
    throw this.error('with its aliases expanded, the file is larger than 1 MiB')
  }

  items(): Node[] {
    if (!isSeq(this.node))
      throw this.error(`${this.name} must be a list`, "Begin each item's line with `- `.")
    return this.node.items.map((each) => new Node(this.source, each, `an item of ${this.name}`))
  }

  pairs(known?: readonly string[]): Map<string, Node> {
    const keys = known ? `It takes ${known.join(', ')}.` : ''
    if (!isMap(this.node)) {
      throw this.error(
        `${this.name} must be a mapping`,
        `Write \`key: value\` lines, with a space after the colon. ${keys}`.trim(),
      )
    }
    const found = new Map<string, Node>()
    for (const pair of this.node.items) {
      const key = new Node(this.source, pair.key, `a key of ${this.name}`)
      const name = key.text()
      if (name === '<<') throw key.error('merge keys are not supported', 'Write the keys out.')
      if (found.has(name))
        throw key.error(`${JSON.stringify(name)} is given twice`, 'Keep one of the two.')
      if (known && !known.includes(name))
        throw key.error(`${this.name} has no key ${JSON.stringify(name.slice(0, 80))}`, keys)
      found.set(name, new Node(this.source, pair.value, name, key.node?.range?.[0]))
    }
    return found
  }

  /** As `pairs`, less the keys that are left empty. */
  fields<Key extends string>(known: readonly Key[]): Partial<Record<Key, Node>> {
    const given = [...this.pairs(known)].filter(
      ([, each]) => !NULLS.some((text) => text === each.plain),
    )
    return Object.fromEntries(given) as Partial<Record<Key, Node>>
  }
}

export function read(path: string): Node {
  const text = contentOf(path)
  const odd = ODD.exec(text)
  if (odd) {
    const line = text.slice(0, odd.index).split('\n').length
    const code = odd[0]
      .charCodeAt(odd[0].length - 1)
      .toString(16)
      .toUpperCase()
      .padStart(4, '0')
    throw invalid(
      `${path}, line ${line}: there is an invisible character, U+${code}`,
      'Delete it, or type a plain space.',
    )
  }
  const lines = new LineCounter()
  const document = parseDocument(text, {
    schema: 'failsafe',
    uniqueKeys: false,
    lineCounter: lines,
    prettyErrors: false,
  })
  const source = { path, document, lines, allowance: MAX_TEXT, aliases: 0 }
  const [problem] = document.errors
  if (problem) {
    const place = new Node(source, undefined, '', problem.pos[0])
    throw place.error(`it is not valid YAML: ${problem.message}`, `Check its indentation. ${QUOTE}`)
  }
  if (!document.contents)
    throw invalid(`${path} is empty`, '`sandlot template init` writes one to start from.')
  return new Node(source, document.contents, 'the file')
}
