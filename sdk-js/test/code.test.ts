import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { expect } from 'vitest'
import * as interpreter from '../src/code-interpreter.js'
import * as sdk from '../src/index.js'
import { failure, test } from './support/fixtures.js'

test('a cell gives tables and charts, which can be saved', async ({ folder }) => {
  await using sandbox = await new interpreter.Sandlot().Sandbox.create()
  await sandbox.runCode(
    "import pandas as pd; sales = pd.DataFrame({'month': ['Jan', 'Feb'], 'total': [120, 150]})",
  )
  const [table] = (await sandbox.runCode('sales')).results
  expect([table?.data, table?.formats()]).toEqual([
    { month: ['Jan', 'Feb'], total: [120, 150] },
    ['html', 'data'],
  ])
  const [figure] = (await sandbox.runCode("sales.plot.bar(x='month', y='total');")).results
  expect(figure?.chart).toMatchObject({
    type: sdk.ChartType.BAR,
    elements: [{ label: 'Jan', value: 120 }, { label: 'Feb' }],
  })
  await figure?.save(join(folder, 'chart.PNG'))
  expect((await readFile(join(folder, 'chart.PNG'), 'latin1')).slice(1, 4)).toBe('PNG')
  expect(() => figure?.toBytes('pdf')).toThrow(sdk.InvalidArgumentError)
})

test('output, results and errors are streamed and kept', async ({ sandbox }) => {
  const seen: unknown[] = []
  const note = (each: unknown) => seen.push(each)
  const handlers = { onStdout: note, onStderr: note, onResult: note, onError: note }
  const execution = await sandbox.runCode("import os; print(os.environ['A'], end=''); [1]", {
    ...handlers,
    envs: { A: '😀' },
  })
  expect([execution.text, execution.logs.stdout, execution.executionCount]).toEqual([
    '[1]',
    ['😀'],
    1,
  ])
  expect((await sandbox.runCode('{}[1]', handlers)).error).toMatchObject({
    name: 'KeyError',
    value: '1',
  })
  expect(seen).toMatchObject([
    { line: '😀', error: false },
    { json: [1], isMainResult: true },
    { name: 'KeyError' },
  ])
})

test('a timeout, an abort and an error in a callback each interrupt the cell, and keep the state', async ({
  sandbox,
}) => {
  await sandbox.runCode('import time; kept = 42')
  const endless = "while True: print('x', flush=True); time.sleep(0.01)"
  const mine = new Error('mine')
  expect(await failure(sandbox.runCode(endless, { timeoutMs: 300 }))).toBeInstanceOf(
    sdk.TimeoutError,
  )
  expect(await failure(sandbox.runCode('time.sleep(99)', { timeoutMs: 300 }))).toHaveProperty(
    'message',
    'the cell reached its timeout of 300 ms, and was interrupted',
  )
  expect(
    await failure(sandbox.runCode(endless, { signal: AbortSignal.timeout(200) })),
  ).toBeInstanceOf(DOMException)
  expect(await failure(sandbox.runCode(endless, { onStdout: () => Promise.reject(mine) }))).toBe(
    mine,
  )
  expect((await sandbox.runCode('kept', { timeoutMs: 5000 })).text).toBe('42')
})

test('contexts are made, restarted and removed', async ({ sandbox }) => {
  const context = await sandbox.createCodeContext({ language: 'bash', cwd: '/tmp', user: 'user' })
  await sandbox.runCode('x=1', { context })
  const said = async () =>
    (await sandbox.runCode('echo $(whoami) $PWD $x', { context: context.id })).logs.stdout.join('')
  expect(await said()).toBe('user /tmp 1\n')
  await sandbox.restartCodeContext(context)
  expect(await said()).toBe('user /tmp\n')
  expect(await sandbox.listCodeContexts()).toContainEqual(context)
  await sandbox.removeCodeContext(context.id)
  expect(await failure(said())).toBeInstanceOf(sdk.NotFoundError)
  expect(await failure(sandbox.runCode('1', { context, language: 'bash' }))).toBeInstanceOf(
    sdk.InvalidArgumentError,
  )
})
