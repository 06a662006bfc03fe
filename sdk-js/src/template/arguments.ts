/** Checks on what the builder is given, and on the files that it names. */
import type { PathLike } from 'node:fs'
import { dirname } from 'node:path'
import { fileURLToPath } from 'node:url'
import { readText } from '../core/local.js'
import { InvalidArgumentError, TemplateError } from '../errors.js'

export type Paths = PathLike | readonly PathLike[]
export type Words = string | readonly string[]

/** The file and the line of the program that is using the SDK. */
export function caller(): { file: string; line: string } | undefined {
  const places = [
    ...(new Error().stack ?? '').matchAll(/^\s*at (?:async )?(?:.*? \()?(.+):(\d+):\d+\)?$/gm),
  ]
  const frames = places.map(([, name = '', line = '']) => ({
    file: name.startsWith('file:') ? fileURLToPath(name) : name,
    line,
  }))
  const own = frames[0]?.file ?? ''
  // In a bundle, the program's file is this one.
  if (!/[\\/]template[\\/]arguments\.[jt]s$/.test(own)) return frames[0]
  return frames.find(({ file }) => !file.startsWith(dirname(own)))
}

export function word(given: unknown, name: string): string {
  const value =
    given instanceof URL ? fileURLToPath(given) : Buffer.isBuffer(given) ? given.toString() : given
  if (typeof value !== 'string')
    throw new InvalidArgumentError(`${name} must be a string, not ${typeof value}`)
  if (!value.trim() || value.includes('\0'))
    throw new InvalidArgumentError(`${name} is empty or holds a NUL`)
  return value
}

/** One, or a list of at least one. */
export function words(values: unknown, name: string): string[] {
  if (!Array.isArray(values)) return [word(values, name)]
  if (!values.length) throw new InvalidArgumentError(`${name} is an empty list`)
  return values.map((each) => word(each, name))
}

export function whole(value: number, name: string, lowest: number, highest: number): number {
  if (Number.isInteger(value) && value >= lowest && value <= highest) return value
  throw new InvalidArgumentError(`${name} must be a whole number from ${lowest} to ${highest}`)
}

export function octal(mode: number): string {
  if (Number.isInteger(mode) && mode >= 0 && mode <= 0o7777)
    return mode.toString(8).padStart(4, '0')
  throw new InvalidArgumentError('mode must be a number from 0 to 0o7777, such as 0o755')
}

export function strings(values: Record<string, string>, name: string): [string, string][] {
  const isMap = typeof values === 'object' && values !== null && !Array.isArray(values)
  if (isMap && Object.values(values).every((each) => typeof each === 'string'))
    return Object.entries(values)
  throw new InvalidArgumentError(`${name} must map names to strings`)
}

/** For a shell, in the Python SDK's way, so that the same step from either is cached once. */
export function quote(text: string): string {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`
}

export const invalid = (message: string, hint: string) =>
  new TemplateError(message, { code: 'invalid_template', hint })

export const normalized = (text: string) => text.replace(/^\uFEFF+/, '').replace(/\r\n?/g, '\n')

/** A small file, with `\n` for its line breaks. */
export function contentOf(path: string): string {
  try {
    const text = readText(path)
    if (text.includes('\0')) throw new Error('it is not text')
    return normalized(text)
  } catch (error) {
    throw invalid(
      `cannot read ${path}: ${(error as Error).message}`,
      'Check that it is the right file, saved as UTF-8.',
    )
  }
}
