import assert from 'node:assert/strict'
import { after, before, test } from 'node:test'

import { Sandbox, TimeoutError } from '@e2b/code-interpreter'

let sandbox
before(async () => {
  sandbox = await Sandbox.create({ timeoutMs: 1_200_000 })
})
after(() => sandbox.kill())

test('state, results and errors', async () => {
  await sandbox.runCode('import pandas; table = pandas.DataFrame({"n": [1, 2]})')
  const [table, plot] = (await sandbox.runCode('display(table); table.plot.bar();')).results
  assert.deepEqual([table.data, plot.chart.type, plot.chart.elements.map((bar) => bar.value)], [{ n: [1, 2] }, 'bar', [1, 2]])
  assert.match(plot.png, /^iVBOR/)
  assert.equal((await sandbox.runCode('nothing')).error.name, 'NameError')
})

test('long text arrives whole', async () => {
  const { logs } = await sandbox.runCode('print("漢😀" * 200_000)')
  assert.ok(logs.stdout.join('') === '漢😀'.repeat(200_000) + '\n')
})

test('a context keeps its state through a timeout', async () => {
  const context = await sandbox.createCodeContext({ language: 'javascript' })
  assert.deepEqual((await sandbox.listCodeContexts()).at(-1), context)
  await sandbox.runCode('const kept = process.env.A', { context, envs: { A: 'one' } })
  await assert.rejects(sandbox.runCode('for (;;) {}', { context, timeoutMs: 500 }), TimeoutError)
  assert.equal((await sandbox.runCode('kept', { context })).text, 'one')
  await sandbox.removeCodeContext(context)
})
