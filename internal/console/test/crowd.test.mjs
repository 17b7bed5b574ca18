import assert from 'node:assert/strict'
import { test } from 'node:test'

import { follow, hutch, look, open, see } from './harness.mjs'

test('10,000 sandboxes take a screenful of rows', async () => {
  const { page, errors } = await open(hutch('console'))
  await follow(page, 'Sandboxes')
  await see(page, /^10,000 sandboxes$/)
  const rows = page.locator('tbody tr[data-key]')
  const oldest = process.env.OLDEST_SANDBOX
  assert.ok((await rows.count()) < 40)

  await page.locator('.long').evaluate(list => (list.scrollTop = list.scrollHeight))
  await page.locator(`tr[data-key="${oldest}"][aria-rowindex="10001"]`).waitFor()
  assert.ok((await rows.count()) < 40)
  await look(page, 'crowd')

  await page.getByLabel('Filter').fill(oldest)
  await see(page, '1 of 10,000 sandboxes')

  // A change costs one request, and not the list again.
  const lists = []
  page.on('request', request => request.url().includes('/v1/sandboxes?') && lists.push(request.url()))
  hutch('rm', oldest)
  await see(page, '0 of 9,999 sandboxes')
  assert.deepEqual([lists, errors], [[], []])
})
