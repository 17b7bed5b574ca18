// The tests in test/e2e/console_test.go run these against a server of their own.

import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { after } from 'node:test'
import { setTimeout } from 'node:timers/promises'
import { chromium } from 'playwright-core'

// It only keeps a fault from hanging the tests.
const patience = 90_000

const browser = await chromium.launch({ executablePath: process.env.BROWSER_PROGRAM, timeout: patience })
after(() => browser.close())

export const hutch = (...args) => execFileSync(process.env.HUTCH_PROGRAM, args, { encoding: 'utf8', stdio: 'pipe' }).trim()

/** Opens a link in a browser that is new, and returns its page with the errors that it has logged. */
export async function open(link, options) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, ...options })
  context.setDefaultTimeout(patience)
  const page = await context.newPage()
  const errors = []
  page.on('console', message => message.type() === 'error' && errors.push(`${message.text()} ${message.location().url}`))
  page.on('pageerror', error => errors.push(error.stack))
  page.on('dialog', dialog => errors.push(`a dialog said ${dialog.message()}`))
  await page.goto(link)
  return { page, errors }
}

export const press = (within, name) => within.getByRole('button', { name, exact: true }).first().click()
export const follow = (within, name) => within.getByRole('link', { name, exact: true }).first().click()
export const see = (within, text) => within.getByText(text).filter({ visible: true }).first().waitFor()

/** Fills a dialog's fields by their labels, and waits until it has been accepted. */
export async function answer(page, confirm, fields = {}) {
  const dialog = await page.getByRole('dialog').elementHandle()
  for (const [label, value] of Object.entries(fields)) await page.getByRole('dialog').getByLabel(new RegExp(`^${label}`)).fill(value)
  await press(page.getByRole('dialog'), confirm)
  await dialog.waitForElementState('hidden')
}

export async function eventually(what, holds) {
  for (const deadline = Date.now() + patience; !(await holds()); await setTimeout(50)) assert.ok(Date.now() < deadline, `gave up waiting for ${what}`)
}

/** Checks that the page fits its window's width. With CONSOLE_SCREENSHOTS, it also puts a picture in that folder. */
export async function look(page, name) {
  const excess = await page.evaluate(() => Math.max(...[document.documentElement, document.querySelector('main')].map(box => box.scrollWidth - box.clientWidth)))
  if (process.env.CONSOLE_SCREENSHOTS) await page.screenshot({ path: `${process.env.CONSOLE_SCREENSHOTS}/${name}.png` })
  assert.equal(excess, 0, `${name} is wider than the window`)
}
