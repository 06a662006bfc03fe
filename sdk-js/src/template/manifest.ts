/** `sandlot.yaml`, as calls to the builder. spec/sandlot.schema.json describes the same keys. */
import { resolve } from 'node:path'
import { InvalidArgumentError, SandlotError } from '../errors.js'
import { checkedIsolation } from '../sandbox/isolation.js'
import { quote, word } from './arguments.js'
import type { DockerfileOpts, TemplateFromImage } from './bases.js'
import type { TemplateBuilder } from './builder.js'
import { waitForFile, waitForPort, waitForProcess, waitForURL } from './ready.js'
import { recipeOf } from './recipe.js'
import { LOCATED, type Node, read } from './yaml-nodes.js'

const SOURCES = ['archive', 'dockerfile', 'image', 'template'] as const
const EXTRAS: Record<string, string[]> = { archive: ['image'], dockerfile: ['args', 'target'] }
const CHECKS = {
  port: (node: Node) => waitForPort(count(node)),
  url: (node: Node) => waitForURL(node.text()),
  file: (node: Node) => waitForFile(node.text()),
  process: (node: Node) => waitForProcess(node.text()),
}
const RESOURCES = {
  cpus: ['cpuCount', count],
  memory: ['memoryMB', mebibytes],
  max_cpus: ['maxCpuCount', count],
  max_memory: ['maxMemoryMB', mebibytes],
  free_disk: ['minFreeDiskMb', mebibytes],
} as const

const keysOf = <T extends object>(table: T) => Object.keys(table) as (keyof T & string)[]

function matching(node: Node, pattern: RegExp, wanted: string): RegExpExecArray {
  const text = node.text()
  const found = pattern.exec(text)
  if (found) return found
  throw node.error(`${node.name}: write it as ${wanted}, not ${JSON.stringify(text.slice(0, 80))}`)
}

function count(node: Node): number {
  return Number(matching(node, /^\d{1,9}$/, 'a whole number')[0])
}

function mebibytes(node: Node): number {
  const [, amount, unit = ''] = matching(
    node,
    /^(\d{1,12}(?:\.\d{1,9})?) ?(?:([mg])(?:i?b)?)?$/i,
    '512, 512M or 2G',
  )
  return Math.ceil(Number(amount) * (unit.toLowerCase() === 'g' ? 1024 : 1))
}

/** Gives the node's line to the errors thrown, and to the steps added, meanwhile. */
function at<T>(node: Node, work: () => T, builder?: TemplateBuilder): T {
  if (builder) recipeOf(builder).origin = node.origin
  try {
    return work()
  } catch (error) {
    if (!(error instanceof SandlotError) || error.code === LOCATED) throw error
    throw node.error(error.message, error instanceof InvalidArgumentError ? undefined : error.hint)
  }
}

const wordOf = (node: Node) => at(node, () => word(node.text(), node.name))

function assignments(node: Node): Record<string, string> {
  const pairs = [...node.pairs()].map(([name, value]) => {
    if (/^[A-Za-z_][\w.-]*$/.test(name)) return [name, value.text()] as const
    throw value.error(`${JSON.stringify(name.slice(0, 80))} cannot be a variable's name`)
  })
  return Object.fromEntries(pairs)
}

function base(
  node: Node | undefined,
  start: TemplateFromImage,
  { args, target }: DockerfileOpts,
): unknown {
  const fields = node?.fields([...SOURCES, 'args', 'target']) ?? {}
  const kind = SOURCES.find((each) => fields[each])
  if ((Object.keys(args ?? {}).length || target != null) && kind !== 'dockerfile') {
    throw new InvalidArgumentError('build arguments and a target need a Dockerfile as the base')
  }
  if (!node) return start.fromBaseImage()
  const source = kind && fields[kind]
  if (!source) throw node.error(`base needs one of ${SOURCES.join(', ')}`)
  for (const [name, each] of Object.entries(fields)) {
    if (name !== kind && !EXTRAS[kind]?.includes(name))
      throw each.error(`base cannot have both ${kind} and ${name}`)
  }
  const value = wordOf(source)
  const path = resolve(recipeOf(start).context, value)
  return at(source, () => {
    if (kind === 'image') return start.fromImage(value)
    if (kind === 'template') return start.fromTemplate(value)
    if (kind === 'archive')
      return start.fromArchive(path, { image: fields.image && wordOf(fields.image) })
    return start.fromDockerfile(path, {
      args: { ...(fields.args && assignments(fields.args)), ...args },
      target: target ?? (fields.target && wordOf(fields.target)),
    })
  })
}

function packages(builder: TemplateBuilder, node: Node): void {
  const installers = {
    apt: (names: string[]) => builder.aptInstall(names, { noInstallRecommends: true }),
    pip: (names: string[]) => builder.pipInstall(names),
    npm: (names: string[]) => builder.npmInstall(names, { g: true }),
  }
  const fields = node.fields(keysOf(installers))
  for (const kind of keysOf(installers)) {
    const list = fields[kind]
    const names = list?.items().map((item) => {
      const name = wordOf(item)
      if (!name.startsWith('-')) return quote(name)
      throw item.error(
        `${JSON.stringify(name)} is an option, not a package`,
        'Put it under `commands`.',
      )
    })
    if (list && names?.length) at(list, () => installers[kind](names), builder)
  }
}

function samePlace(source: string): string {
  const wild = source.search(/[*?[]/)
  return wild < 0 ? source : source.slice(0, source.lastIndexOf('/', wild) + 1) || './'
}

function files(builder: TemplateBuilder, node: Node): void {
  for (const item of node.items()) {
    const { from, to, owner, mode } = item.isText
      ? { from: item }
      : item.fields(['from', 'to', 'owner', 'mode'])
    if (!from) throw item.error('a file needs `from`')
    const source = wordOf(from)
    const digits = mode && matching(mode, /^(?:0o?)?([0-7]{3,4})$/, 'octal, such as 755')[1]
    const opts = { user: owner && wordOf(owner), mode: digits ? parseInt(digits, 8) : undefined }
    at(item, () => builder.copy(source, to ? wordOf(to) : samePlace(source), opts), builder)
  }
}

function commands(builder: TemplateBuilder, node: Node): void {
  for (const item of node.items()) {
    const isLong = item.isMapping && ['run', 'user'].some((key) => item.pairs().has(key))
    const { run, user } = isLong ? item.fields(['run', 'user']) : { run: item }
    if (!run) throw item.error('a command needs `run`')
    at(item, () => builder.runCmd(wordOf(run), { user: user && wordOf(user) }), builder)
  }
}

function ready(builder: TemplateBuilder, node: Node): unknown {
  if (!node.isMapping) return builder.setReadyCmd(wordOf(node))
  const fields = node.fields(keysOf(CHECKS))
  const [kind, other] = keysOf(fields)
  const value = kind && fields[kind]
  if (!value || other)
    throw node.error(`ready is a command, or has one of ${keysOf(CHECKS).join(', ')}`)
  return at(value, () => builder.setReadyCmd(CHECKS[kind](value)))
}

function resources(builder: TemplateBuilder, node: Node): void {
  for (const [name, value] of Object.entries(node.fields(keysOf(RESOURCES)))) {
    const [field, parse] = RESOURCES[name as keyof typeof RESOURCES]
    recipeOf(builder).resources[field] = parse(value)
  }
}

// In the order in which they take effect, whatever their order in the file.
const SECTIONS = {
  name(builder, node) {
    recipeOf(builder).name = matching(
      node,
      /^([\w-]+\/)?[\w-]+(:[\w.-]+)?$/,
      'letters, digits, _ and -',
    )[0]
  },
  variables: (builder, node) => builder.setEnvs(assignments(node)),
  packages,
  user: (builder, node) => builder.setUser(wordOf(node)),
  workdir: (builder, node) => builder.setWorkdir(wordOf(node)),
  files,
  commands,
  start: (builder, node) => builder.setStartCmd(wordOf(node)),
  ready,
  resources,
  isolation(builder, node) {
    recipeOf(builder).isolation = checkedIsolation(node.text())
  },
} satisfies Record<string, (builder: TemplateBuilder, node: Node) => unknown>

export function load(path: string, builder: TemplateFromImage, opts: DockerfileOpts): void {
  const fields = read(path).fields(['base', ...keysOf(SECTIONS)])
  base(fields.base, builder, opts)
  for (const name of keysOf(SECTIONS)) {
    const node = fields[name]
    if (node) at(node, () => SECTIONS[name](builder, node), builder)
  }
  recipeOf(builder).origin = undefined
}
