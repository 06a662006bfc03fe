import { execFileSync } from 'node:child_process'
import { expect } from 'vitest'
import { Call } from '../src/core/call.js'
import { Ignore } from '../src/files/ignore.js'
import { Template } from '../src/index.js'
import { Dockerignore } from '../src/template/patterns.js'
import { lay, run, test } from './support/fixtures.js'

test('ignore leaves out what git does', async ({ folder }) => {
  const names = ['a', 'b/a', 'b/c/a.x', 'b/c/d/1', 'c/b/A', 'c/-', '#', '!', ']', 'e ', 'é/*']
  await lay(folder, Object.fromEntries(names.map((name) => [name, ''])))
  await run(folder, ['git', 'init'])
  const call = await Call.to({}, 'files.uploadDir')
  const files = [
    ...['a', '/a', 'b/', 'a/', 'b/*', 'b/**', '**/b', 'b/**/1', 'b**1', '***/c', '*.?', '**//'],
    ...['#', '\\#', '\\!', 'e\\ ', 'a  ', '\\*', '[]]', '[!-a]', 'b[!x]a', '[[:upper:][:digit:]]'],
    ...['b\n!b/a', 'b/*\n!b/a', '*\n!*/\n!a*', '!a\na'],
  ]
  for (const text of files) {
    await lay(folder, { '.git/info/exclude': text })
    const kept = execFileSync('git', ['ls-files', '-oz', '--exclude-standard'], { cwd: folder })
    const ignore = new Ignore(call, text)
    expect([text, ...names.filter((name) => !ignore.matches(name, false)).sort()]).toEqual([
      text,
      ...String(kept).split('\0').slice(0, -1).sort(),
    ])
  }
})

test('many wildcards take no time over a name that nearly matches', async ({ folder }) => {
  const call = await Call.to({}, 'files.downloadDir')
  const patterns = [`${'*a'.repeat(30)}b`, `${'**/a/'.repeat(30)}b`]
  for (const name of [`b${'a'.repeat(250)}`, `a/${'a/'.repeat(1000)}bb`]) {
    expect(new Ignore(call, patterns).matches(name, false)).toBe(false)
    expect(new Dockerignore(patterns, '').matches(name)).toBe(false)
  }
  await lay(folder, { [`${'a/'.repeat(30)}b`]: '' })
  const template = Template({ fileContextPath: folder }).copy(`${'**/a/'.repeat(15)}b`, '.')
  expect(await Template.toJSON(template)).toContain('filesHash')
})
