import { createHmac } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { expect, vi } from 'vitest'
import {
  ApiKey,
  type EventInfo,
  History,
  type HistoryQuery,
  RateLimitError,
  Sandbox,
  Sandlot,
  Secret,
  Team,
  TeamNotFoundError,
  Template,
  Volume,
  Webhook,
} from '../src/index.js'
import { all, failure, test as base } from './support/fixtures.js'
import { startServer } from './support/server.js'

/** A team of the test's own, and a client with its key. */
const test = base.extend<{ member: Sandlot }>({
  async member({ unique: team }, use) {
    await Team.create(team)
    await use(new Sandlot({ apiKey: (await ApiKey.create('ci', { team })).key }))
    for await (const { name } of Secret.list({ team })) await Secret.destroy(name, { team })
    await Team.destroy(team)
  },
})

async function namesOf(events: AsyncIterable<EventInfo>, count = Infinity) {
  const names = []
  for await (const { data } of events) if (names.push(data.name) === count) break
  return names
}

test('a team and its key, from first to last', async ({ unique: team }) => {
  const made = await Team.create(team, { limits: { sandboxes: 3, lifetimeMs: 600_000 } })
  expect(made.limits).toMatchObject({ sandboxes: 3, lifetimeMs: 600_000, cpuCount: null })
  expect((await failure(Team.create(team))).code).toBe('already_exists')
  const misspelt = { limits: { lifetime: 1 } as object }
  expect((await failure(Team.update(team, misspelt))).code).toBe('invalid_argument')
  const changed = await Team.update(team, { limits: { sandboxes: null }, transcripts: true })
  expect(changed).toEqual({
    ...made,
    limits: { ...made.limits, sandboxes: null },
    transcripts: true,
  })
  expect(await Team.getInfo(team)).toEqual(changed)

  const { key, keyId } = await ApiKey.create('ci', { team })
  const member = new Sandlot({ apiKey: key })
  expect(await member.ApiKey.getIdentity()).toMatchObject({ team: changed, key: { keyId } })
  expect(await member.ApiKey.list()).toMatchObject([{ name: 'ci', ending: key.slice(-4) }])
  expect(await member.Team.list()).toEqual([changed])
  expect((await failure(member.ApiKey.list({ allTeams: true }))).hint).toMatch(/administrator/)
  expect((await failure(ApiKey.revoke(key))).code).toBe('invalid_argument')
  expect([await ApiKey.revoke(keyId), await ApiKey.revoke(keyId)]).toEqual([true, false])
  expect((await failure(member.Team.list())).code).toBe('unauthenticated')
  expect([await Team.destroy(team), await Team.destroy(team)]).toEqual([true, false])
  expect(await Team.destroy(team, { team: 'default' })).toBe(false)
})

test('an administrator acts for the team that is named', async ({ member, unique: team }) => {
  await Team.update(team, { limits: { sandboxes: 1 } })
  vi.stubEnv('SANDLOT_TEAM', team)
  const creating = Sandbox.create()
  await using sandbox = await creating.finally(() => vi.unstubAllEnvs())
  expect((await sandbox.getInfo()).hasTranscript).toBe(false)
  const warn = vi.fn()
  const refusal = await failure(member.Sandbox.create({ logger: { warn } }))
  expect([refusal.name, refusal.code, warn.mock.calls]).toEqual([
    'RateLimitError',
    'team_limit',
    [],
  ])

  for (const call of [
    () => Sandbox.kill(sandbox.sandboxId, { team: 'nobody' }),
    () => Secret.exists('a', { team: 'nobody' }),
    () => Volume.destroy('a', { team: 'nobody' }),
    () => Template.exists('a', { team: 'nobody' }),
    () => Team.destroy(team, { team: 'nobody' }),
  ]) {
    expect(await failure(call())).toBeInstanceOf(TeamNotFoundError)
  }
})

test('calls beyond the rate wait their turn', async ({ member, unique }) => {
  await Team.update(unique, { limits: { requestsPerMinute: 120 } })
  const spend = async () => {
    for (let count = 0; count < 1000; count++) await member.Team.list({ retries: 0 })
  }
  expect((await failure(spend())).code).toBe('rate_limited')
  const kills = [1, 2, 3].map(() => member.Sandbox.kill('a'.repeat(20)))
  expect(await Promise.all(kills)).toEqual([false, false, false])
})

test('a call whose turn would come after its deadline fails', async ({ member, unique }) => {
  await Team.update(unique, { limits: { requestsPerMinute: 1 } })
  await member.Team.list()
  const refusal = await failure(member.Secret.exists('a', { requestTimeoutMs: 10_000 }))
  expect([refusal instanceof RateLimitError, refusal.code]).toEqual([true, 'rate_limited'])
})

test('a stream misses nothing before it is read, and can be stopped', async ({ member }) => {
  await member.Secret.create('earlier', 'v')
  const stream = await member.Events.stream({ types: 'secret.created' })
  const { secretId } = await member.Secret.create('a', 'v')
  for (const name of 'bc') await member.Secret.create(name, 'v')
  expect(await namesOf(stream, 1)).toEqual(['a'])
  expect(await namesOf(await member.Events.stream({ after: stream.cursor }), 2)).toEqual(['b', 'c'])
  await expect(member.Events.stream({ after: 2 ** 40 })).rejects.toMatchObject({
    code: 'invalid_argument',
    message: expect.stringContaining('beyond the newest event') as string,
  })
  expect(await namesOf(stream, 2)).toEqual(['b', 'c'])
  const listed = member.Events.list({ types: ['secret', 'volume'], limit: 3 })
  expect(await namesOf(listed)).toEqual(['c', 'b', 'a', 'earlier'])
  expect(await namesOf(member.Events.list({ subjectId: secretId }))).toEqual(['a'])
  for (const wrong of [{ types: 'sandboxes' }, { types: [''] }, { subjectId: '' }]) {
    expect((await failure(member.Events.stream(wrong))).code).toBe('invalid_argument')
  }

  const stopping = new AbortController()
  const aborted = failure(all(await member.Events.stream({ signal: stopping.signal })))
  const closed = all(stream)
  await sleep(200)
  stream.close()
  stopping.abort('enough')
  const late = sleep(10_000, 'late', { ref: false }) // the server would wait 15 s
  expect(await Promise.race([Promise.all([closed, aborted]), late])).toEqual([[], 'enough'])
})

test('a stream and a webhook outlast a restart', async ({ onTestFinished }) => {
  const server = await startServer({ pool_size: 0, caller_allow: '127.0.0.1:1' })
  onTestFinished(() => server.stop())
  const { Events, History, Sandbox, Secret, Webhook } = new Sandlot(server.opts)
  const { webhookId, secret } = await Webhook.create('http://127.0.0.1:1/', { types: 'secret' })
  expect((await failure(Webhook.destroy(secret))).message).toMatch(/not its secret/)
  expect((await failure(Webhook.create('http://127.0.0.1:2/'))).hint).toMatch(/public address/)
  using stream = await Events.stream({ retries: { retries: 1000, maxBackoffMs: 200 } })
  const names = namesOf(stream, 2)
  await Secret.create('a', 'v')
  await server.crashAndRestart()
  await Secret.create('b', 'v')
  expect(await names).toEqual(['a', 'b'])

  const failing = { webhookId, types: ['secret'], failingSince: expect.any(Date) as Date }
  await expect.poll(() => Webhook.list(), { timeout: 10_000 }).toMatchObject([failing])
  expect([await Webhook.destroy(webhookId), await Webhook.destroy(webhookId)]).toEqual([
    true,
    false,
  ])
  expect((await failure(History.prune(undefined as never))).code).toBe('invalid_argument')
  expect((await failure(History.prune(new Date(), { team: 'default' }))).message).toMatch(
    /every team's/,
  )
  await History.prune(new Date()) // of the sandbox that first used the seeded template
  await (await Sandbox.create()).kill()
  expect(await History.prune(new Date(Date.now() + 1000))).toBe(1)
})

test('a post passes only if it is signed with the secret, and recent', () => {
  const key = Buffer.alloc(32, 'a')
  const secret = `whsec_${key.toString('base64')}`
  const body = JSON.stringify({ id: 7, timestamp: new Date(), subjectID: 'é', data: {} })
  const headers = (age = 0) => {
    const sent = String(Math.round(Date.now() / 1000) - age)
    const proof = createHmac('sha256', key).update(`evt_7.${sent}.${body}`).digest('base64')
    return {
      'Webhook-Id': 'evt_7',
      'Webhook-Timestamp': sent,
      'Webhook-Signature': `v2,é v1,${proof}`,
    }
  }
  const outcome = (...given: Parameters<typeof Webhook.verify>) => {
    try {
      return Webhook.verify(...given).subjectId
    } catch (error) {
      return (error as { code: string }).code
    }
  }
  const bytes = new TextEncoder().encode(body)
  for (const each of [body, bytes, bytes.buffer]) {
    expect(outcome(secret, headers(280), each)).toBe('é')
    expect(outcome(secret, new Headers(headers()), each)).toBe('é')
  }
  const changed = Object.keys(headers()).map((name) => ({ ...headers(), [name]: '1' }))
  for (const wrong of [{}, headers(320), headers(-320), ...changed]) {
    expect(outcome(secret, wrong, body)).toBe('bad_signature')
  }
  expect(outcome(secret, headers(), `${body} `)).toBe('bad_signature')
  expect(outcome(secret.replace('Y', 'Z'), headers(), body)).toBe('bad_signature')
  for (const wrong of ['', 'whsec_', undefined as never]) {
    expect(outcome(wrong, headers(), body)).toBe('invalid_argument')
  }
  expect(outcome(secret, headers(), JSON.parse(body) as never)).toBe('invalid_argument')
})

test('a wrong query does not pass for none', async () => {
  const labels = [{ a: undefined }, new Map([['a', 'b']])].map((metadata) => ({ metadata }))
  for (const query of [{ customer: 'acme' }, { template: '' }, ...labels] as HistoryQuery[]) {
    expect((await failure(History.getTotals({ query }))).code).toBe('invalid_argument')
    expect((await failure(all(History.list({ query })))).code).toBe('invalid_argument')
  }
  expect((await failure(History.getTotals({ by: '' }))).code).toBe('invalid_argument')
})

test('what a sandbox did stays on record', async ({ member: { History, Sandbox } }) => {
  const metadata = { job: 'a&b=é' }
  const sandbox = await Sandbox.create({ metadata, transcript: true, allowInternetAccess: false })
  const { sandboxId, buildId } = await sandbox.getInfo()
  await failure(sandbox.commands.run(['getent', 'hosts', 'refused.invalid.']))
  await sandbox.runCode('1 + 1')
  const kinds = async () => (await sandbox.getTranscript()).map((each) => each.kind)
  await expect.poll(kinds, { timeout: 10_000 }).toContain('egress')
  await sandbox.kill()
  await (await Sandbox.create()).kill()

  const entries = await Sandbox.getTranscript(sandboxId)
  expect(Object.fromEntries(entries.map((each) => [each.kind, each]))).toMatchObject({
    command: { exitCode: 2, endedAt: expect.any(Date) as Date },
    egress: { name: 'refused.invalid', verdict: 'denied' },
    cell: { code: '1 + 1' },
  })
  const ended = await History.getInfo(sandboxId)
  expect(ended).toMatchObject({ buildId, metadata, endKind: 'killed', hasTranscript: true })
  const matching = (query: HistoryQuery) => all(History.list({ query, limit: 1 }))
  expect(await matching({ metadata })).toEqual([ended])
  expect(await matching({ endedAfter: ended.startedAt })).toHaveLength(2)
  expect(await matching({ endedBefore: ended.startedAt })).toEqual([])
  const { runMs, cpuMs, peakMemoryBytes } = ended
  expect(await History.getTotals({ by: 'job', query: { metadata } })).toEqual([
    { value: metadata.job, sandboxes: 1, runMs, cpuMs, peakMemoryBytes },
  ])
})
