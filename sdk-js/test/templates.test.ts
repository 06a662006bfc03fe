import { randomBytes } from 'node:crypto'
import { readdir, symlink } from 'node:fs/promises'
import { join } from 'node:path'
import { inspect } from 'node:util'
import { expect } from 'vitest'
import * as sdk from '../src/index.js'
import { Sandbox, Template } from '../src/index.js'
import { all, failure, lay, sh, test } from './support/fixtures.js'

async function inside(template: string, command: string) {
  await using sandbox = await Sandbox.create(template)
  return await sh(sandbox, command)
}

test('a template is built with its files and service, and then from the cache', async ({
  folder,
  unique: name,
}) => {
  await lay(folder, {
    'site/index.html': name,
    'site/a.log': '',
    'site/big': randomBytes(2 << 20),
    '.dockerignore': '**/*.log\r\n',
  })
  const template = () =>
    Template({ fileContextPath: folder })
      .fromBaseImage()
      .setWorkdir('/home/user/www')
      .copy('site', '.', { gzip: true })
      .setEnvs({ GREETING: 'a b' })
      .makeSymlink('index.html', "it's")
      .setStartCmd('python -m http.server 8000', sdk.waitForPort(8000))
  const logs: sdk.LogEntry[] = []
  const opts = {
    memoryMB: 256,
    tags: ['default', 'v1'],
    onBuildLogs: (entry: sdk.LogEntry) => logs.push(entry),
  }
  const build = await Template.build(template(), name, opts)
  expect([logs[0], logs.at(-1)]).toEqual([
    expect.any(sdk.LogEntryStart),
    expect.any(sdk.LogEntryEnd),
  ])
  expect(logs.map((each) => each.message)).toContain('Uploading site: 2 MiB')
  expect(await inside(name, `ls; curl -s "localhost:8000/it's"; echo " $GREETING"`)).toBe(
    `big\nindex.html\nit's\n${name} a b\n`,
  )

  logs.length = 0
  const again = await Template.buildInBackground(template(), { ...opts, alias: name, tags: ['v2'] })
  await Template.waitForBuild(`${name}:${again.buildId}`, opts)
  expect(logs.filter((each) => /Uploading/.test(each.message))).toEqual([])
  expect(logs.some((each) => each.kind === 'cached')).toBe(true)
  expect((await Template.getBuildStatus(again)).status).toBe('ready')
  expect(await Template.cancelBuild(again)).toBe(false)

  expect(await Template.getInfo(name)).toMatchObject({
    buildCount: 2,
    defaultBuild: { buildId: build.buildId, memoryMB: 256 },
  })
  expect(await Template.assignTags(`${name}:v2`, 'stable')).toMatchObject({
    buildId: again.buildId,
  })
  await Template.removeTags(name, ['v1', 'v2'])
  expect((await Template.getTags(name)).map((each) => each.tag).sort()).toEqual([
    'default',
    'stable',
  ])
  expect(await all(Template.listBuilds(name, { tags: ['stable'] }))).toMatchObject([
    { buildId: again.buildId },
  ])
  expect((await Template.publish(name)).join()).toContain(name)
  expect(await all(Template.list())).toContainEqual(
    expect.objectContaining({ templateId: build.templateId, public: true }),
  )
  await Template.unpublish(name)
  expect((await Template.getDiskUsage()).templates).toContainEqual(
    expect.objectContaining({ name, builds: 2 }),
  )
  expect([
    await Template.delete(name),
    await Template.delete(name),
    await Template.exists(name),
  ]).toEqual([true, false, false])
  expect(await Template.clearBuildCache()).toBeGreaterThanOrEqual(0)
})

test('a failed step names its line, and an abort cancels the build', async ({ unique: name }) => {
  const error = await failure<sdk.BuildError>(
    Template.build(Template().fromBaseImage().runCmd('echo oops; exit 3'), name),
  )
  expect(error).toMatchObject({
    name: 'BuildError',
    code: 'build_failed',
    step: '1',
    output: ['oops'],
  })
  expect(error.hint).toMatch(/templates\.test\.ts, line \d+/)

  const controller = new AbortController()
  const onBuildLogs = ({ kind }: sdk.LogEntry) => kind === 'output' && controller.abort()
  const slow = Template().fromTemplate('base').runCmd('echo up; sleep 100')
  expect(
    await failure(Template.build(slow, name, { signal: controller.signal, onBuildLogs })),
  ).toMatchObject({ name: 'AbortError' })
  await expect
    .poll(async () => (await Template.getBuildStatus(name)).reason?.message)
    .toContain('cancel')
  expect(
    await failure(Template.build(Template().fromBaseImage().copy('missing', '.'), name)),
  ).toBeInstanceOf(sdk.FileUploadError)
  expect(() => Template().fromBaseImage().copy('../x', '.')).toThrow('outside')
  expect(await failure(Template.prepare(`${name}-none`))).toBeInstanceOf(sdk.TemplateNotFoundError)
})

test('a Dockerfile is sent with only the files that it uses', async ({ folder, unique: name }) => {
  const Dockerfile =
    'FROM e2bdev/base\r\nARG WORD\r\nCOPY link/*.txt /in/\r\nRUN echo $WORD >/in/word\r\n'
  await lay(folder, {
    Dockerfile,
    'real/a.txt': 'a',
    unused: randomBytes(1 << 20),
    Broken: 'FROM e2bdev/base\nOOPS x',
  })
  await symlink('/real', join(folder, 'link'))
  const logs: string[] = []
  const template = Template({ fileContextPath: folder }).fromDockerfile(
    join(folder, 'Dockerfile'),
    { args: { WORD: 'hi' } },
  )
  await Template.build(template, name, { onBuildLogs: ({ message }) => logs.push(message) })
  expect(logs).toContain('Uploading the context: 1 B')
  expect(await inside(name, 'cat /in/*')).toBe('ahi\n')
  const error = await failure(
    Template.build(Template().fromDockerfile(join(folder, 'Broken')), name),
  )
  expect(error).toMatchObject({ name: 'DockerfileSyntaxError', line: 2 })
})

test('an export is imported under its own name or another', async ({ folder, unique: name }) => {
  // An image of a few files, since `base` would take a minute.
  await lay(folder, { hello: 'hello', junk: 'junk' })
  const shell = 'COPY --from=e2bdev/base /usr/lib/*-linux-gnu/libc.so.6 /libc'
  await Template.build(
    Template({ fileContextPath: folder }).fromDockerfile(`FROM scratch\n${shell}\nCOPY hello /`),
    name,
  )
  const file = join(folder, 'export.tar')
  await Template.exportTo(name, file)
  expect(await failure(Template.exportTo(`${name}-none`, file))).toBeInstanceOf(
    sdk.TemplateNotFoundError,
  )
  expect((await readdir(folder)).sort()).toEqual(['export.tar', 'hello', 'junk'])
  await Template.delete(name)
  expect((await Template.importFrom(file)).name).toContain(name)
  await Template.build(Template().fromArchive(file), `${name}-2`)
  await using sandbox = await Sandbox.create(`${name}-2`)
  expect(await sandbox.files.read('/hello')).toBe('hello')
  expect((await failure(Template.importFrom(join(folder, 'junk')))).message).toContain(
    'not an exported template',
  )
})

test('the first use of a ready-made template waits for its build', async ({ create }) => {
  const logs: string[] = []
  const sandbox = await create({
    template: 'node',
    logger: { info: (line: string) => logs.push(line) },
  })
  expect(logs[0]).toContain('Building the template node')
  expect(await sh(sandbox, 'tsc --version')).toContain('Version')
  expect((await Template.prepare('node')).name).toBe('node')
})

test("failures with this machine's files name their call", async ({ folder }) => {
  const template = Template({ fileContextPath: folder }).copy('missing', '.')
  const attempts = {
    'Template.build': Template.build(template, 'name'),
    'Template.buildInBackground': Template.buildInBackground(template, 'name'),
    'Template.toJSON': Template.toJSON(template),
    'Template.importFrom': Template.importFrom(folder),
    'Template.exportTo': Template.exportTo('base', '/proc/export'),
    'Result.save': new sdk.Result({ text: 'a' } as never, true).save(join(folder, 'no/a.txt')),
  }
  const errors = await Promise.all(
    Object.values<Promise<unknown>>(attempts).map((each) => failure(each)),
  )
  expect(errors.map((each) => each.operation)).toEqual(Object.keys(attempts))
})

test("printing a builder shows no registry's password, and a log line no escapes", () => {
  expect(inspect(Template().fromImage('a', { username: 'me', password: 'hunter2' }))).not.toContain(
    'hunter2',
  )
  expect(String(new sdk.LogEntry(new Date(0), 'info', '10%\r\x1b[1mdone\x07\u202e\n'))).toBe(
    '[1970-01-01T00:00:00.000Z] [info] done\\u{7}\\u{202e}',
  )
})
