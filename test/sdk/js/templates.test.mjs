// Template builds. HUTCH_TEST_IMAGE is a small image with bash and no accounts, in a registry that needs a password.
import assert from 'node:assert/strict'
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { BuildError, Sandbox, Template, waitForPort } from 'e2b'

const image = process.env.HUTCH_TEST_IMAGE
const small = (options) => Template(options).fromImage(image, { username: 'me', password: 'secret' })

test('the default base serves a copied folder from its first moment', async (t) => {
  const context = mkdtempSync(join(tmpdir(), 'context-'))
  t.after(() => rmSync(context, { recursive: true }))
  mkdirSync(join(context, 'site'))
  writeFileSync(join(context, 'site/index.html'), 'served')
  const template = Template({ fileContextPath: context })
    .fromBaseImage()
    .copy('site', 'site')
    .runCmd('sudo -n true && curl --version && pgrep --version')
    .setStartCmd('python3 -m http.server 8000 --directory site', waitForPort(8000))
  const built = await Template.build(template, 'js-base')

  const sandbox = await Sandbox.create(built.templateId)
  t.after(() => sandbox.kill())
  assert.equal((await sandbox.commands.run('id -un; pwd; curl -s localhost:8000')).stdout, 'user\n/home/user\nserved')
})

test("a failure has its step's stack", async () => {
  const failingStep = (template) => template.runCmd('exit 7')
  await assert.rejects(Template.build(failingStep(small().runCmd('true')).runCmd('true'), 'js-failed'), (error) => {
    assert.ok(error instanceof BuildError)
    assert.match(error.message, /step 2, RUN exit 7: it exited with code 7/)
    assert.match(error.stack, /failingStep/)
    return true
  })
  assert.equal(await Template.exists('js-failed'), false)
})

test('a build in the background gets its tags', async () => {
  const info = await Template.buildInBackground(small(), 'js-tags:v1', { tags: ['stable'] })
  let status
  while ((status = await Template.getBuildStatus(info)).status === 'building') await sleep(50)
  assert.equal(status.status, 'ready')
  assert.equal(await Template.aliasExists('js-tags'), true)

  assert.deepEqual(await Template.assignTags('js-tags:v1', 'production'), { buildId: info.buildId, tags: ['production'] })
  await Template.removeTags('js-tags', 'stable')
  assert.deepEqual((await Template.getTags('js-tags')).map(({ tag }) => tag), ['production', 'v1'])
})
