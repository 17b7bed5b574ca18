import assert from 'node:assert/strict'
import { readFile } from 'node:fs/promises'
import { afterEach, test } from 'node:test'

import { answer, eventually, follow, hutch, look, open, press, see } from './harness.mjs'

// If this became markup anywhere, it would load an image and log an error. It has no slash, and so can name a file.
const markup = '<img src=x onerror=alert(1)><b>&amp;'

const link = hutch('console')
const { page, errors } = await open(link)
const tabs = page.getByRole('navigation', { name: 'Parts of the sandbox' })
const sections = page.getByRole('navigation', { name: 'Sections' })
const screen = page.locator('.xterm-rows')
let id

const inGuest = script => hutch('exec', id, '--', 'sh', '-c', script)

async function enter(line) {
  await page.keyboard.insertText(line)
  await page.keyboard.press('Enter')
}

afterEach(async () => {
  assert.deepEqual(errors.splice(0), [])
  assert.equal(await page.locator('img[src=x], b').count(), 0)
})

test('a link signs one browser in, and leaves the address', async () => {
  await see(page, 'Running sandboxes')
  assert.doesNotMatch(page.url(), /hutch_link/)
  assert.equal(await page.evaluate(() => document.cookie), '')
  const second = await open(link)
  await see(second.page, 'The link has expired or has been used')
  await look(second.page, 'sign-in')
  await second.page.context().close()
})

test('a sandbox is created by keyboard', async () => {
  await sections.getByRole('link', { name: 'Sandboxes' }).focus()
  await page.keyboard.press('Enter')
  await see(page, 'No sandboxes yet')
  await look(page, 'empty')
  await page.keyboard.press('Tab')
  await page.keyboard.press('Enter')
  await page.getByRole('dialog').waitFor()
  await look(page, 'create')
  await enter(markup)
  await page.getByRole('heading', { level: 1, name: markup }).waitFor()
  id = /sbx_[\w-]+/.exec(page.url())[0]
  assert.equal(JSON.parse(hutch('inspect', id, '--json')).name, markup)
})

test('the terminal is a real one, in colour', async () => {
  await follow(tabs, 'Terminal')
  await see(screen, '$')
  await page.keyboard.type('echo $((6 * 7)) >typed\n')
  await enter(`echo '${markup}' | sed 's/^/got /'; printf '\\e[38;2;255;200;10m%s\\e[31m %s\\e[0m\\n' ex{act,tra}; echo size $(stty size)`)
  await see(screen, `got ${markup}`)
  await see(screen, /size \d+ \d+/)
  assert.equal(inGuest('cat typed'), '42')
  const colourOf = text => screen.getByText(text, { exact: true }).evaluate(span => getComputedStyle(span).color)
  assert.equal(await colourOf('exact'), 'rgb(255, 200, 10)')
  assert.notEqual(await colourOf('extra'), await screen.evaluate(rows => getComputedStyle(rows).color))
  assert.equal(Number(/size (\d+)/.exec(await screen.innerText())[1]), await screen.locator('> div').count())
  await look(page, 'terminal')
})

test('the terminal outlasts a flood and a pause', async () => {
  await enter('kept=yes; yes $(seq 500) | head -c 4M; echo; echo flood is ${kept/yes/over}')
  await see(screen, 'flood is over')
  await press(page, 'Pause')
  await see(page, 'This sandbox is paused')
  await press(page, 'Wake it')
  await screen.waitFor()
  await eventually('the focus', () => page.evaluate(() => document.activeElement.classList.contains('xterm-helper-textarea')))
  await enter('echo kept: $kept')
  await see(screen, 'kept: yes')
})

test('a denial is seen, and allowed', async () => {
  const fetchPage = 'clear; curl -so /dev/null -w "status %{http_code}\\n" http://web.test'
  await enter(fetchPage)
  await see(screen, 'status 000')
  await follow(tabs, 'Network')
  const denial = page.getByRole('row').filter({ hasText: 'web.test' }).filter({ hasText: 'denied' })
  await denial.first().waitFor()
  await look(page, 'network')
  await press(denial, 'Allow this')
  await see(denial, 'Now allowed')
  await follow(tabs, 'Terminal')
  await screen.waitFor()
  await enter(fetchPage)
  await see(screen, 'status 200')
})

test('a file goes up and comes down', async () => {
  const content = Buffer.from(Array.from({ length: 100_000 }, (_, i) => i % 251))
  inGuest('mkdir "$(printf "a\\342\\200\\256b")"')
  await follow(tabs, 'Files')
  await see(page, 'a\ufffdb')
  await page.locator('input[type=file]').setInputFiles({ name: markup, mimeType: 'text/html', buffer: content })
  const row = page.getByRole('row').filter({ hasText: markup })
  await row.waitFor()
  assert.equal(inGuest(`wc -c <'${markup}'`), '100000')
  await look(page, 'files')
  const [download] = await Promise.all([page.waitForEvent('download'), press(row, 'Download')])
  assert.deepEqual(await readFile(await download.path()), content)
  await press(row, 'Delete')
  await answer(page, 'Delete')
  await row.waitFor({ state: 'detached' })
})

test('another client’s commands show, with their output', async () => {
  await follow(tabs, 'Commands')
  assert.throws(() => inGuest(`printf '\\033[1mout %s\\n' '${markup}'; echo err$((1 + 1)) >&2; exit 3`))
  const output = page.getByLabel('Output')
  await see(output, 'err2')
  assert.match(await output.innerText(), /^out <img/m)
  await see(page, 'exit 3')
  await look(page, 'commands')
  await page.getByLabel('Command', { exact: true }).fill(`mkdir site; cd site; echo '<title>guest</title>' >index.html; exec python -um http.server 8000`)
  await page.keyboard.press('Enter')
  await see(output, 'Serving HTTP')
})

test('a guest’s page has an origin of its own, and cannot use the console', async () => {
  await follow(tabs, 'Ports')
  await page.getByLabel('Port', { exact: true }).fill('8000')
  await press(page, 'Make a preview link')
  const [guest] = await Promise.all([page.context().waitForEvent('page'), follow(page, 'Open the preview')])
  await eventually('the guest’s page', async () => (await guest.title().catch(() => '')) === 'guest')
  const { origin } = new URL(page.url())
  assert.notEqual(new URL(guest.url()).origin, origin)
  assert.equal(await guest.evaluate(origin => fetch(`${origin}/v1/identity`, { credentials: 'include' }).then(() => 'read', () => `refused ${window.opener}`), origin), 'refused null')
  await guest.close()
  await look(page, 'ports')
  await press(page, 'Close')
  await see(page, 'No port is open')
})

test('usage is plotted', async () => {
  await follow(tabs, 'Usage')
  await page.getByRole('img', { name: /^Processors: at most/ }).waitFor()
  await page.getByRole('img', { name: /^Memory: at most [\d.]+ MiB/ }).waitFor()
  await look(page, 'usage')
})

test('snapshots and forks form a tree', async () => {
  await follow(tabs, 'Snapshots and forks')
  await press(page, 'Snapshot')
  await answer(page, 'Take snapshot', { Label: 'before' })
  await press(page, 'Fork')
  await answer(page, 'Fork', { Copies: '2', Name: 'copy' })
  const below = page.locator('.tree ul')
  await see(below, 'before')
  await eventually('both copies', async () => (await below.getByRole('link', { name: 'copy' }).count()) === 2)
  await look(page, 'family')
})

test('the list is live, and filters', async () => {
  await follow(sections, 'Sandboxes')
  await see(page, '3 sandboxes')
  await eventually('the end of the shell', () => !hutch('ps', id).includes('bash'))
  const other = hutch('create', '--metadata', `agent=${markup}`)
  const row = page.getByRole('row').filter({ hasText: `agent=${markup}` })
  await see(row, 'running')
  await press(row, 'Pause')
  await see(row, 'paused')
  await look(page, 'sandboxes')
  await page.keyboard.press('/')
  await page.keyboard.type('AGENT= paused')
  await see(page, '1 of 4 sandboxes')
  hutch('rm', other)
  await see(page, 'Nothing matches')
  await press(page, 'Clear the filter')
  await press(page.getByRole('row').filter({ hasText: 'copy' }), 'Delete')
  await answer(page, 'Delete')
  await see(page, '2 sandboxes')
})

test('a build’s log grows while it runs', async () => {
  await follow(sections, 'Templates')
  await see(page, JSON.parse(hutch('inspect', id, '--json')).template_digest.slice(0, 19))
  await press(page, 'Build')
  await answer(page, 'Build', { Name: 'made', Dockerfile: `FROM base\nRUN echo 'said ${markup}' | tr s S; until [ -e /tmp/go ]; do sleep .1; done\n` })
  await see(page.getByRole('log'), /Said <img/)
  await see(page, 'building')
  await look(page, 'build')
  hutch('exec', hutch('ls', '-q', '--metadata', 'hutch.build=made'), '--', 'touch', '/tmp/go')
  await see(page.getByRole('log'), 'built made@sha256:')
  await follow(sections, 'Templates')
  await see(page, 'made:latest')
  await look(page, 'templates')
})

test('a secret is stored, and a refusal is explained', async () => {
  await follow(sections, 'Secrets')
  await press(page, 'New secret')
  await page.getByLabel('Name').fill('no spaces')
  await page.getByLabel('Value').fill('a value')
  await page.keyboard.press('Enter')
  await see(page.getByRole('dialog').getByRole('alert'), /name/i)
  assert.match(errors.splice(0).join('\n'), /^Failed to load resource.* 400 [^\n]*$/)
  await answer(page, 'Store', { Name: 'API_KEY' })
  await page.getByRole('cell', { name: 'API_KEY', exact: true }).waitFor()
  assert.match(hutch('secret', 'ls'), /API_KEY/)
  await look(page, 'secrets')
})

test('a token’s console has only its scopes, and ends with it', async () => {
  await follow(sections, 'Tokens')
  await press(page, 'New token')
  await page.getByLabel('sandboxes:manage').uncheck()
  await look(page, 'new-token')
  await answer(page, 'Create', { Name: markup })
  const token = await page.locator('.secret code').innerText()
  await answer(page, 'Done')
  await look(page, 'tokens')
  const made = await fetch(`${process.env.HUTCH_URL}/v1/console-links`, { method: 'POST', headers: { Authorization: `Bearer ${token}` } })
  const narrow = await open((await made.json()).url)
  await see(narrow.page, 'What the project default uses')
  assert.deepEqual(await narrow.page.getByRole('navigation').getByRole('link').allInnerTexts(), ['Overview', 'Sandboxes'])
  await follow(narrow.page, 'Sandboxes')
  await see(narrow.page, '2 sandboxes')
  assert.equal(await narrow.page.getByRole('button', { name: 'Delete' }).count(), 0)
  assert.deepEqual(narrow.errors, [])
  await press(page, 'Revoke')
  await answer(page, 'Revoke')
  await see(narrow.page, 'The token was revoked')
  await narrow.page.context().close()
})

test('the audit record is searched', async () => {
  await follow(sections, 'Audit')
  await see(page.getByRole('row').nth(1), /token\.revoke|request/)
  await look(page, 'audit')
  await page.getByLabel('Action').fill('file.upload')
  await page.keyboard.press('Enter')
  await eventually('one record', async () => (await page.locator('tbody tr').count()) === 1)
  await see(page.getByRole('row').nth(1), markup)
})

test('the overview has what has happened, in both themes', async () => {
  await follow(sections, 'Overview')
  await page.getByRole('img', { name: /^Time to create: at most/ }).waitFor()
  await see(page, JSON.parse(hutch('inspect', id, '--json')).isolation)
  await look(page, 'overview')
  const ground = () => page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor)
  const light = await ground()
  await press(page, 'Switch between light and dark')
  assert.notEqual(await ground(), light)
  await look(page, 'overview-dark')
})

test('every page fits a narrow screen', async () => {
  await page.setViewportSize({ width: 360, height: 740 })
  const parts = ['commands', 'terminal', 'files', 'network', 'ports', 'usage', 'family'].map(part => `sandboxes/${id}/${part}`)
  for (const address of ['sandboxes', ...parts, 'templates', 'tokens', 'secrets', 'audit', 'overview']) {
    await page.evaluate(hash => new Promise(resolve => (addEventListener('hashchange', resolve, { once: true }), (location.hash = hash))).then(() => {}), `#/${address}`)
    await (address.endsWith('terminal') ? see(screen, '$') : eventually(address, async () => (await page.locator('.loading').count()) === 0))
    await look(page, `narrow-${address.split('/').at(-1)}`)
  }
  await page.setViewportSize({ width: 1280, height: 800 })
})

test('a sandbox is deleted with its terminal open, and the browser signs out', async () => {
  await page.goto(new URL(`#/sandboxes/${id}/terminal`, page.url()).href)
  await see(screen, '$')
  await press(page, 'Delete')
  await answer(page, 'Delete')
  await see(page, '1 sandbox')
  assert.doesNotMatch(hutch('ls', '-q'), new RegExp(id))
  await press(page, 'Sign out')
  await see(page, 'sudo hutch console')
  assert.deepEqual(await page.context().cookies(page.url()), [])
})
