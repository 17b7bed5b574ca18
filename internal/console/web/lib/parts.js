// The parts that pages are made of.

import { Refusal } from './api.js'
import { fill, h, icon } from './dom.js'
import { relative, sentence } from './format.js'

/** @import {Child, IconName} from './dom.js' */

/**
 * Any error but a refusal is a fault of this page, which the browser's log should have too.
 * @param {unknown} error
 */
export function explain(error) {
  if (!(error instanceof Refusal)) reportError(error)
  return error instanceof Error ? error.message : String(error)
}

/**
 * Shows what is between backticks as code.
 * @param {string} message
 */
export const prose = message => sentence(message).split('`').map((part, i) => (i % 2 ? h('code', {}, part) : part))

export const toasts = h('div', { class: 'toasts', role: 'status' })

/**
 * @param {Child} message
 * @param {'good' | 'bad'} [tone] What is bad stays until it is dismissed.
 */
export function toast(message, tone = 'good') {
  const shown = h('div', { class: `toast ${tone}` }, h('span', {}, message))
  shown.append(iconButton('close', 'Dismiss', () => shown.remove()))
  toasts.append(shown)
  if (toasts.children.length > 3) toasts.firstElementChild?.remove()
  if (tone === 'good') setTimeout(() => shown.remove(), 5000)
}

/** @param {() => void | Promise<unknown>} action */
export async function attempt(action) {
  try {
    await action()
  } catch (error) {
    if (!(error instanceof DOMException && error.name === 'AbortError')) toast(prose(explain(error)), 'bad')
  }
}

/**
 * Runs an action at each press, but never twice at once.
 * @param {HTMLButtonElement} control
 * @param {() => void | Promise<unknown>} action
 */
function onPress(control, action) {
  control.addEventListener('click', async event => {
    if (control.type === 'submit' && !control.form?.checkValidity()) return // the browser says what is wrong
    event.preventDefault()
    // Not `disabled`, which would drop the keyboard's focus.
    if (control.ariaBusy) return
    control.ariaBusy = 'true'
    await attempt(action)
    control.ariaBusy = null
  })
  return control
}

/**
 * @param {string} label
 * @param {() => void | Promise<unknown>} action Its failure is shown.
 * @param {{icon?: IconName, tone?: 'primary' | 'danger'}} [look]
 */
export const button = (label, action, look = {}) => onPress(h('button', { type: 'button', class: look.tone }, look.icon && icon(look.icon), label), action)

/**
 * Is the button of a form that is part of a page. Enter in a field presses it.
 * @param {string} label
 * @param {() => Promise<unknown>} action
 */
export const submitButton = (label, action) => onPress(h('button', {}, label), action)

/**
 * @param {IconName} name
 * @param {string} label
 * @param {() => void | Promise<unknown>} action
 */
export const iconButton = (name, label, action) => onPress(h('button', { type: 'button', class: 'bare', 'aria-label': label, title: label }, icon(name)), action)

/**
 * @param {string} what
 * @param {string} text
 */
export const copyButton = (what, text) =>
  // There is no clipboard over plain HTTP beyond loopback.
  isSecureContext && iconButton('copy', `Copy ${what}`, () => navigator.clipboard.writeText(text).then(() => toast(`Copied ${what}.`)))

const tones = {
  good: ['running', 'active', 'built', 'ok', 'allowed', 'open', 'vm', 'application-kernel'],
  bad: ['failed', 'denied', 'refused', 'emulated-vm'],
  calm: ['paused', 'suspended', 'learned'],
  dull: ['stopped', 'expired', 'revoked', 'closed', 'deleted'],
}

/**
 * @param {string} state
 * @param {string} [tone]
 */
export const badge = (state, tone = Object.entries(tones).find(([, states]) => states.includes(state))?.[0] ?? 'busy') => h('span', { class: `badge ${tone}` }, state)

/** @param {string} time */
export const when = time => h('time', { datetime: time, title: new Date(time).toLocaleString(), 'data-relative': true }, relative(time))

export function refreshTimes() {
  for (const time of document.querySelectorAll('time[data-relative]')) {
    const text = relative(time.getAttribute('datetime') ?? '')
    if (time.textContent !== text) time.textContent = text
  }
}

/**
 * @param {Child} title
 * @param {Child} lead
 * @param {Child[]} actions
 */
export const pageHeader = (title, lead, ...actions) =>
  h('header', { class: 'page-header' }, h('div', {}, h('h1', {}, title), h('p', { class: 'muted' }, lead)), h('div', { class: 'actions' }, ...actions))

/**
 * @param {string} title
 * @param {Child} body
 * @param {Child[]} actions
 */
export const card = (title, body, ...actions) =>
  h('section', { class: 'card' }, h('header', {}, h('h2', {}, title), h('div', { class: 'actions' }, ...actions)), body)

/**
 * @param {string} title
 * @param {Child} advice
 * @param {Child[]} actions
 */
export const empty = (title, advice, ...actions) => h('div', { class: 'empty' }, h('h3', {}, title), h('p', { class: 'muted' }, advice), ...actions)

export const loading = () => h('div', { class: 'empty muted loading' }, 'Loading…')

/**
 * @param {Child} message
 * @param {'bad' | 'busy'} [tone]
 */
export const notice = (message, tone = 'bad') => h('div', { class: `notice ${tone}` }, icon('warning'), h('div', {}, message))

/** Returns a place for the failure of a load, and what reports one or, given none, clears it. */
export function problemPlace() {
  const place = h('div', { class: 'problem', role: 'alert' })
  let shown = ''
  /** @param {unknown} [error] */
  function report(error) {
    // The frame has a banner for a server that is away.
    const silent = !error || (error instanceof Refusal && error.status === 0) || (error instanceof DOMException && error.name === 'AbortError')
    const message = silent ? '' : explain(error)
    if (message !== shown) fill(place, message && notice(prose(message)))
    shown = message
  }
  return { place, report }
}

/**
 * A column's class may be `wide`, for one that a narrow screen does without, `number`, `tight`, `grow` or `tools`.
 * @template Row
 * @typedef {{title: string, class?: string, cell: (row: Row) => Child}} Column
 */

/**
 * @template Row
 * @param {Column<Row>[]} columns
 */
export const tableHead = columns =>
  h('thead', {}, h('tr', {}, columns.map(c => h('th', { scope: 'col', class: c.class }, h('span', { class: c.class === 'tools' && 'unseen' }, c.title)))))

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row} row
 */
export const cellsOf = (columns, row) => columns.map(column => h('td', { class: column.class }, column.cell(row)))

/**
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => string | number} keyOf
 * @param {Column<Row>[]} columns
 */
export const table = (rows, keyOf, columns) =>
  h('div', { class: 'table' }, h('table', {}, tableHead(columns), h('tbody', {}, rows.map(row => h('tr', { 'data-key': keyOf(row) }, cellsOf(columns, row))))))

/** @param {[string, Child][]} pairs Those with no value are left out. */
export const facts = pairs =>
  h('dl', { class: 'facts' }, pairs.filter(([, value]) => value).map(([term, value]) => h('div', {}, h('dt', {}, term), h('dd', {}, value))))

/**
 * @param {string} label
 * @param {Child} value
 * @param {Child} detail
 * @param {number} [share] How full it is, from 0 to 1.
 */
export const gauge = (label, value, detail, share) =>
  h('div', { class: 'card gauge' },
    h('div', { class: 'muted' }, label), h('div', { class: 'figure' }, value),
    h('div', { class: 'muted small' }, detail), share !== undefined && meter(label, Math.min(1, share || 0)))

/**
 * The browser's own element looks different in each.
 * @param {string} label
 * @param {number} share
 */
function meter(label, share) {
  const bar = h('div', { class: share > 0.9 && 'bad' })
  bar.style.width = `${100 * share}%`
  return h('div', { class: 'meter', role: 'meter', 'aria-label': label, 'aria-valuenow': Math.round(100 * share) }, bar)
}

/**
 * Keeps the end of a log in view while change adds to it, unless the reader has scrolled away.
 * @param {HTMLElement} log
 * @param {() => void} change
 */
export function followEnd(log, change) {
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 24
  change()
  if (atEnd) log.scrollTop = log.scrollHeight
}
