// The packed tarball, in an empty project; and E2B's own packages, against the same server.
import { mkdtemp, readFile, rm, symlink } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import * as e2b from 'e2b'
import { afterAll, beforeAll, expect } from 'vitest'
import * as sdk from '../src/index.js'
import { lay, run, test } from './support/fixtures.js'
import { REPO } from './support/server.js'

const PACKAGE = join(REPO, 'sdk-js')
const MODULES = join(PACKAGE, 'node_modules')
// What belongs to a refused feature, and E2B's generated REST client and its configuration.
const ABSENT =
  /Mcp(Server|Url|Token)|Iam|^iamToken$|^(ApiClient|components|paths|VolumeConnectionConfig)$/
const TOTALS = /2026-01 +510.75\n2026-02 +305.75\n2026-03 +495.00\n/

let project: string
const node = (...args: string[]) => run(project, [process.execPath, ...args])
const read = (path: string) => readFile(path, 'utf8')

beforeAll(async () => {
  project = await mkdtemp(join(tmpdir(), 'sandlot-'))
  await lay(project, { 'package.json': '{}' })
  // `scripts/test` has built it, and other tests are using that build.
  const tarball = await run(PACKAGE, [
    'npm',
    'pack',
    '--silent',
    '--ignore-scripts',
    '--pack-destination',
    project,
  ])
  await run(project, [
    'npm',
    'install',
    '--engine-strict',
    '--prefer-offline',
    '--no-audit',
    `./${tarball.trim()}`,
  ])
  for (const name of ['e2b', '@e2b', '@types'])
    await symlink(join(MODULES, name), join(project, 'node_modules', name))
})
afterAll(() => rm(project, { recursive: true }))

test('the main job runs as an ES module and as CommonJS, and the program then ends', async () => {
  const example = await read(join(REPO, 'examples/monthly_sales.mjs'))
  const required = example.replace(/^import (.*) from (.*)$/gm, 'const $1 = require($2)')
  expect(required).toContain("require('sandlot')")
  await lay(project, { 'job.mjs': example, 'job.cjs': required })
  const csv = join(REPO, 'examples/sales.csv')
  expect(await node('job.mjs', csv)).toMatch(TOTALS)
  expect(await node('--no-experimental-require-module', 'job.cjs', csv)).toMatch(TOTALS)
})

test('what is loaded late is found from CommonJS too', async () => {
  const program = `
    const { Sandbox, Template } = require('sandlot/code-interpreter')
    Sandbox.create('base').then(async (sandbox) => {
      await sandbox.files.uploadDir('node_modules/smol-toml', 'in', { ignore: '*.js' })
      console.log(await sandbox.files.exists('in/package.json'), await sandbox.kill())
      console.log(JSON.parse(await Template.toJSON(Template().copy('package.json', '.'))).steps.length)
      await Sandbox.kill('abc', { proxy: 'socks5://127.0.0.1:1', retries: 0 }).catch((error) => console.log(error.code))
    })`
  await lay(project, { 'late.cjs': program })
  expect(await node('--no-experimental-require-module', 'late.cjs')).toBe(
    'true true\n1\nunreachable\n',
  )
})

/** Code that compiles only if we take each of E2B's options, and give each of its results. */
async function typeChecks(theirs: string, ours: string) {
  const declarations = await read(join(MODULES, theirs, 'dist/index.d.ts'))
  const names = (/^export \{(.*)\};$/m.exec(declarations)?.[1] ?? '')
    .split(',')
    .map((each) => each.trim().split(' ').at(-1) ?? '')
  const wanted = names.filter((name) => name !== 'default' && !ABSENT.test(name))
  const checks = wanted.flatMap((name) => {
    if (/(Opts|Options|Update)$/.test(name)) return `ours.${name} = {} as theirs.${name}`
    return /(Info|Status|Metrics|Event|Stat|Branches|Tag|Chart|Data)$/.test(name) &&
      name !== 'UploadData'
      ? `Plain<theirs.${name}> = {} as Plain<ours.${name}>`
      : []
  })
  expect(checks.length).toBeGreaterThan(10)
  return `
    import type { ${wanted.join(', ')} } from '${ours}'
    import type * as ours from '${ours}'
    import type * as theirs from '${theirs}'
    // Two packages' enums are never the same type.
    type Plain<T> = T extends string ? \`\${T}\` : T extends Date | Function ? T : T extends object ? { [K in keyof T]: Plain<T[K]> } : T
    ${checks.map((each, index) => `export const check${index}: ${each}`).join('\n')}`
}

test("a program for E2B's packages compiles and does the same with only its imports changed", async () => {
  const official = await read(join(PACKAGE, 'test/programs/for-e2b.mts'))
  const files = {
    'official.mts': official,
    'changed.mts': official
      .replace("'e2b'", "'sandlot'")
      .replace("'@e2b/code-interpreter'", "'sandlot/code-interpreter'"),
    'types.mts': await typeChecks('e2b', 'sandlot'),
    'types.cts': await typeChecks('@e2b/code-interpreter', 'sandlot/code-interpreter'),
  }
  await lay(project, files)
  await node(
    join(MODULES, 'typescript/bin/tsc'),
    ...'--strict --skipLibCheck --module nodenext --target es2022 --types node'.split(' '),
    ...Object.keys(files),
  )
  const [theirs, ours] = await Promise.all([node('official.mjs'), node('changed.mjs')])
  expect(ours).toBe(theirs)
  expect(theirs).toMatch(
    /^\["built\\n3\\n",true\]\n.*"value":120.*\n\["42","ZeroDivisionError"\]\n$/s,
  )
})

test("every class, function and public method of E2B's is here", async ({ sandbox }) => {
  const declarations = await read(join(MODULES, 'e2b/dist/index.d.ts'))
  expect(Object.keys(e2b).filter((name) => !(name in sdk) && !ABSENT.test(name))).toEqual([])
  const { files, commands, pty, git } = sandbox
  const objects = {
    Sandbox: sandbox,
    SandboxApi: sandbox,
    Filesystem: files,
    Commands: commands,
    Pty: pty,
    Git: git,
  }
  for (const name of [
    ...Object.keys(objects),
    'CommandHandle',
    'WatchHandle',
    'Volume',
    'Secret',
    'TemplateBase',
  ]) {
    const body = new RegExp(`^declare class ${name}\\b.*?^}`, 'ms').exec(declarations)?.[0] ?? ''
    const methods = [...body.matchAll(/^ {2}(static |get )?(\w+)[(<]/gm)]
    const kind = (sdk as unknown as Record<string, { prototype: object }>)[
      name.replace('Api', '')
    ] ?? { prototype: {} }
    const instance = objects[name as keyof typeof objects] ?? kind.prototype
    const lacking = methods.filter(
      ([, how, method = '']) =>
        !(method in (how === 'static ' ? kind : instance) || ABSENT.test(method)),
    )
    expect([name, methods.length > 1, lacking.map((each) => each[2])]).toEqual([name, true, []])
  }
})

test("E2B's CLI makes, lists, uses and kills a sandbox", async ({ folder }) => {
  const cli = (...args: string[]) =>
    run(folder, [join(MODULES, '.bin/e2b'), 'sandbox', ...args], {
      HOME: folder,
      NO_UPDATE_NOTIFIER: '1',
    })
  const id = /[a-z0-9]{20}/.exec(await cli('create', 'base', '--detach'))?.[0] ?? ''
  expect(await cli('list', '--format', 'json')).toContain(id)
  expect(await cli('exec', id, 'echo $((6 * 7))')).toBe('42\n')
  await cli('kill', id)
  expect(await sdk.Sandbox.kill(id)).toBe(false)
})
