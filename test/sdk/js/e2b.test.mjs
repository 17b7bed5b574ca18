import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { after, before, test } from 'node:test'

import { CommandExitError, FileNotFoundError, Sandbox, SandboxNotFoundError, TimeoutError } from 'e2b'

let sandbox
before(async () => {
  sandbox = await Sandbox.create({ timeoutMs: 1_200_000, envs: { A: 'one' }, metadata: { 'a b': '50% +ü' } })
})
after(() => sandbox.kill())

test('commands', async () => {
  const pieces = []
  const result = await sandbox.commands.run('echo $A $B; echo e >&2', { envs: { B: 'two' }, onStdout: (text) => pieces.push(text) })
  assert.deepEqual([result.stdout, result.stderr, pieces.join('')], ['one two\n', 'e\n', 'one two\n'])

  const cat = await sandbox.commands.run('cat', { background: true, stdin: true })
  assert.deepEqual((await sandbox.commands.list()).map((process) => process.pid), [cat.pid])
  const joined = await sandbox.commands.connect(cat.pid)
  await sandbox.commands.sendStdin(cat.pid, '€')
  await sandbox.commands.closeStdin(cat.pid)
  assert.deepEqual([(await cat.wait()).stdout, (await joined.wait()).stdout], ['€', '€'])
})

test('failures throw their errors', async () => {
  await assert.rejects(sandbox.commands.run('exit 3'), (error) => error instanceof CommandExitError && error.exitCode === 3)
  await assert.rejects(sandbox.commands.run('sleep 600', { timeoutMs: 500 }), TimeoutError)
  await assert.rejects(sandbox.files.read('missing'), FileNotFoundError)
  await assert.rejects(sandbox.files.getInfo('missing'), FileNotFoundError)
})

test('a terminal', async () => {
  let shown = ''
  const terminal = await sandbox.pty.create({ cols: 80, rows: 24, onData: (data) => (shown += Buffer.from(data)) })
  await sandbox.pty.resize(terminal.pid, { cols: 101, rows: 31 })
  await sandbox.pty.sendInput(terminal.pid, Buffer.from('stty size; exit\n'))
  await terminal.wait()
  assert.match(shown, /31 101/)
})

test('files', async () => {
  const content = randomBytes(1 << 20)
  await sandbox.files.write('dir/blob', new Blob([content]))
  await sandbox.files.write('dir/stream', new Blob([content]).stream(), { gzip: true })
  await sandbox.files.write([{ path: 'dir/sub/a"b', data: 'a' }, { path: '/srv/c', data: 'c' }])
  for (const path of ['dir/blob', 'dir/stream']) {
    assert.ok(content.equals(await sandbox.files.read(path, { format: 'bytes' })))
  }
  assert.deepEqual((await sandbox.files.list('dir', { depth: 2 })).map((entry) => entry.name), ['blob', 'stream', 'sub', 'a"b'])
  assert.equal(await (await fetch(await sandbox.downloadUrl('/srv/c', { useSignatureExpiration: 600 }))).text(), 'c')
})

test('watching', async () => {
  let see
  const seen = new Promise((resolve) => (see = resolve))
  const watch = await sandbox.files.watchDir('/tmp', see)
  await sandbox.commands.run('touch /tmp/seen')
  assert.equal((await seen).name, 'seen')
  await watch.stop()
})

test('listing, pausing, forking and killing', async () => {
  const listed = await Sandbox.list({ query: { metadata: { 'a b': '50% +ü' } } }).nextItems()
  assert.deepEqual(listed.map((info) => info.sandboxId), [sandbox.sandboxId])

  const [fork] = await sandbox.fork()
  assert.deepEqual([await fork.pause(), await fork.pause(), await fork.isRunning()], [true, false, false])
  await fork.connect()
  assert.equal(await fork.files.read('/srv/c'), 'c')

  const waiting = await fork.commands.run('sleep 600', { background: true })
  assert.deepEqual([await fork.kill(), await fork.kill()], [true, false])
  for (const call of [() => waiting.wait(), () => fork.commands.run('true'), () => fork.files.read('a'), () => fork.files.list('.')]) {
    await assert.rejects(call, { name: 'SandboxNotRunningError' })
  }
  await assert.rejects(Sandbox.connect(fork.sandboxId), SandboxNotFoundError)
})
