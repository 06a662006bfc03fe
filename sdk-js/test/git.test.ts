import { expect } from 'vitest'
import * as sdk from '../src/index.js'
import { failure, sh, test } from './support/fixtures.js'

// Serves ~/served by git's dumb protocol, to one name and password.
const GUARDED = `
const wanted = 'Basic ' + btoa('me:p@ss word')
require('http').createServer((request, response) => {
  if (request.headers.authorization !== wanted) return response.writeHead(401, {'www-authenticate': 'Basic'}).end()
  require('fs').readFile('served' + request.url.split('?')[0], (error, data) => response.writeHead(error ? 404 : 200).end(data))
}).listen(8000, () => console.log('up'))`

test('a repository is changed, described, pushed and pulled', async ({ sandbox }) => {
  const { git, files } = sandbox
  await git.configureUser('A B', 'a@b.test')
  await git.init('remote', { bare: true, initialBranch: 'main' })
  await git.init('repo', { initialBranch: 'main' })
  await files.write([
    { path: 'repo/a b', data: 'one' },
    { path: 'repo/-c', data: 'two' },
  ])
  await git.add('repo')
  await git.commit('repo', '$(first)', { authorName: 'Other' })
  expect(await sh(sandbox, 'git -C repo log --format=%an:%s')).toBe('Other:$(first)\n')
  await git.remoteAdd('repo', 'origin', 'wrong')
  await git.remoteAdd('repo', 'origin', '../remote', { overwrite: true, fetch: true })
  expect([await git.remoteGet('repo', 'origin'), await git.remoteGet('repo', 'none')]).toEqual([
    '../remote',
    undefined,
  ])
  expect(await failure(git.push('repo'))).toBeInstanceOf(sdk.GitUpstreamError)
  await git.push('repo', { remote: 'origin' })
  await git.clone('remote', { path: 'clone', branch: 'main' })

  await sh(sandbox, 'cd repo; git mv "a b" "é d"; echo >>./-c; touch new')
  expect(await git.status('repo')).toMatchObject({
    ...{
      currentBranch: 'main',
      upstream: 'origin/main',
      ahead: 0,
      stagedCount: 1,
      untrackedCount: 1,
      isClean: false,
    },
    fileStatus: [
      { name: '-c', status: 'modified', staged: false },
      { name: 'é d', status: 'renamed', renamedFrom: 'a b', staged: true },
      { name: 'new', status: 'untracked' },
    ],
  })
  await git.restore('repo', { paths: ['-c'] })
  await git.commit('repo', 'second')
  expect(await git.status('repo')).toMatchObject({ ahead: 1, totalCount: 1 })
  await git.push('repo')
  await git.pull('clone')
  expect(await files.read('clone/é d')).toBe('one')
  await git.reset('clone', { mode: 'hard', target: 'HEAD~' })
  expect((await git.status('clone')).behind).toBe(1)

  await git.createBranch('repo', 'topic')
  expect(await git.branches('repo')).toEqual({
    branches: ['main', 'topic'],
    currentBranch: 'topic',
  })
  await git.checkoutBranch('repo', 'main')
  await git.deleteBranch('repo', 'topic')
  expect(await failure(git.checkoutBranch('repo', 'topic'))).toMatchObject({
    name: 'CommandExitError',
    operation: 'git.checkoutBranch',
  })
  expect(await failure(git.checkoutBranch('repo', '--force'))).toBeInstanceOf(
    sdk.InvalidArgumentError,
  )
  const local = { scope: 'local', path: 'repo' } as const
  await git.setConfig('a.b', '-v', local)
  expect([await git.getConfig('a.b', local), await git.getConfig('a.b')]).toEqual(['-v', undefined])
})

test('a password is used, and is kept only on request', async ({ sandbox }) => {
  const { git } = sandbox
  await git.init('served')
  await git.commit('served', 'first', {
    allowEmpty: true,
    authorName: 'A',
    authorEmail: 'a@b.test',
  })
  await sh(sandbox, 'git -C served update-server-info')
  await using server = await sandbox.commands.run(['node', '-e', GUARDED], { background: true })
  await expect.poll(() => server.stdout).toBe('up\n')
  const url = 'http://localhost:8000/.git'
  const credentials = { username: 'me', password: 'p@ss word' }
  expect(await failure(git.clone(url, { path: 'none' }))).toBeInstanceOf(sdk.GitAuthError)
  await git.clone(url.replace('//', '//me:p%40ss%20word@'), { path: 'clone' })
  await git.pull('clone', credentials)
  expect(await sh(sandbox, 'grep -rlE "p(@|%40)ss" . || true')).toBe('')
  expect(await failure(git.pull('clone'))).toBeInstanceOf(sdk.GitAuthError)
  await git.clone(url, { path: 'kept', ...credentials, dangerouslyStoreCredentials: true })
  await git.pull('kept')
  await git.dangerouslyAuthenticate({ ...credentials, host: 'localhost:8000', protocol: 'http' })
  expect((await git.pull('clone')).exitCode).toBe(0)
})
