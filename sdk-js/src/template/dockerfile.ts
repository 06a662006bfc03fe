/** A builder's steps, written as a Dockerfile. */
import { InvalidArgumentError } from '../errors.js'
import type { Base, Recipe } from './recipe.js'

const PLAIN = /^[^\s"'\\]+$/

const listed = (words: string[]) => `[${words.map((each) => JSON.stringify(each)).join(', ')}]`

function opening(base: Base): string {
  if (base.kind === 'image') return `FROM ${base.name}`
  if (base.kind === 'template') return `FROM template://${base.name}`
  if (base.kind === 'dockerfile' && !base.target && !Object.keys(base.args).length) {
    return base.text.replace(/\n+$/, '')
  }
  throw new InvalidArgumentError(
    'a Dockerfile cannot name an archive, or the args or target of another',
  )
}

function shell(instruction: string, command: string): string {
  const fits = !command.includes('\n') && !command.trimEnd().endsWith('\\')
  return `${instruction} ${fits ? command : listed(['/bin/bash', '-c', command])}`
}

function assignment(name: string, value = ''): string {
  if (value.includes('\n'))
    throw new InvalidArgumentError(`a Dockerfile cannot hold the line break in ${name}`)
  return PLAIN.test(value)
    ? `${name}=${value}`
    : `${name}="${value.replace(/"|\\(?!\$)/g, '\\$&')}"`
}

function copy([source = '', target = '', owner, mode]: string[]): string {
  const paths =
    PLAIN.test(source) && PLAIN.test(target) ? `${source} ${target}` : listed([source, target])
  return ['COPY', owner && `--chown=${owner}`, mode && `--chmod=${mode}`, paths]
    .filter(Boolean)
    .join(' ')
}

export function asDockerfile(recipe: Recipe): string {
  const lines = [opening(recipe.base)]
  let user = 'root'
  for (const { type, args } of recipe.steps) {
    const [first = '', other = user] = args
    if (type === 'RUN') {
      lines.push(
        other === user ? shell(type, first) : `USER ${other}\n${shell(type, first)}\nUSER ${user}`,
      )
    } else if (type === 'COPY') {
      lines.push(copy(args))
    } else if (type === 'ENV') {
      lines.push(
        `ENV ${args.flatMap((name, at) => (at % 2 ? [] : assignment(name, args[at + 1]))).join(' ')}`,
      )
    } else {
      lines.push(`${type} ${first}`)
      if (type === 'USER') user = first
    }
  }
  if (recipe.start) lines.push(shell('ENTRYPOINT', recipe.start))
  return `${lines.join('\n')}\n`
}
