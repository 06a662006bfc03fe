import { execFileSync } from 'node:child_process'
import { symlink } from 'node:fs/promises'
import { join } from 'node:path'
import { expect } from 'vitest'
import { Call } from '../src/core/call.js'
import { Ignore } from '../src/files/ignore.js'
import { Template } from '../src/index.js'
import { Selection } from '../src/template/context.js'
import { Dockerignore, ofBuilder, ofDockerfile, type Part } from '../src/template/patterns.js'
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

async function selected(root: string, links: 'keep' | 'confine', ...patterns: Part[][]) {
  const selection = new Selection(root, new Dockerignore([], ''), links)
  for (const parts of patterns) await selection.add(parts)
  return [...selection.entries.keys()].sort()
}

test('links back to a folder do not multiply the work of a COPY', async ({ folder }) => {
  await lay(folder, { x1: '', y1: '', z1: '' })
  for (const name of 'abc') await symlink('.', join(folder, name))
  const deep = '*/'.repeat(20)
  const patterns = [`${deep}x*`, `${deep}y*`].map(ofDockerfile)
  expect(await selected(folder, 'confine', ...patterns)).toEqual(['a', 'b', 'c', 'x1', 'y1'])
  expect(await selected(folder, 'keep', ofBuilder('[ab]/x*'))).toEqual(['a', 'a/x1', 'b', 'b/x1'])
  await expect(selected(folder, 'keep', ofBuilder(`${deep}no`))).rejects.toThrow('than 256 ways')
})

test('an escaped star is a star, whatever follows it', async ({ folder }) => {
  await lay(folder, { '*': '', '*a': '', a: '', '\\a': '' })
  for (const read of [ofDockerfile, ofBuilder]) {
    expect(await selected(folder, 'keep', read('\\*'))).toEqual(['*'])
    expect(await selected(folder, 'keep', read('\\**'))).toEqual(['*', '*a'])
    expect(await selected(folder, 'keep', read('\\***'))).toEqual(['*', '*a'])
    expect(await selected(folder, 'keep', read('\\\\**'))).toEqual(['\\a'])
  }
})
