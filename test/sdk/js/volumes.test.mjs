import assert from 'node:assert/strict'
import { test } from 'node:test'

import { Sandbox, Volume, VolumeError, VolumeNotFoundError, VolumePathNotFoundError } from 'e2b'

test('a volume is filled, mounted and destroyed', async () => {
  const volume = await Volume.create('from-javascript')
  assert.ok((await Volume.list()).some((each) => each.volumeId === volume.volumeId))
  await volume.makeDir('/in', { uid: 1000 })
  const file = await volume.writeFile('/in/€ 1', new Blob(['uploaded']).stream(), { mode: 0o640, uid: 1000 })
  assert.deepEqual([file.name, file.size, file.mode, file.mtime instanceof Date], ['€ 1', 8, 0o640, true])
  await assert.rejects(volume.writeFile(file.path, 'again'), VolumeError)
  await assert.rejects(volume.readFile('/missing'), VolumePathNotFoundError)

  const sandbox = await Sandbox.create({ volumeMounts: { '/mnt/data': volume } })
  try {
    assert.deepEqual((await sandbox.getInfo()).volumeMounts, [{ name: volume.name, path: '/mnt/data' }])
    await sandbox.commands.run('cd /mnt/data/in; tr a-z A-Z < €* > out; ln -s out link')
  } finally {
    await sandbox.kill()
  }

  const again = await Volume.connect(volume.volumeId)
  assert.equal(await again.readFile('/in/link'), 'UPLOADED')
  assert.deepEqual((await again.list('/in')).map((each) => [each.type, each.target]), [['symlink', 'out'], ['file', undefined], ['file', undefined]])
  assert.equal(await Volume.destroy(volume.volumeId), true)
  await assert.rejects(Volume.getInfo(volume.volumeId), VolumeNotFoundError)
})
