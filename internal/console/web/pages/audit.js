import { call, route } from '../lib/api.js'
import { Answers, field, input, select } from '../lib/dialogs.js'
import { fill, h } from '../lib/dom.js'
import { dateAndClock, shortID } from '../lib/format.js'
import { badge, button, empty, facts, loading, pageHeader, problemPlace, table } from '../lib/parts.js'

const pageSize = 100
const filters = ['action', 'outcome', 'sandbox_id', 'actor', 'hours', 'chain']
const kinds = ['sandbox', 'command', 'code', 'file', 'network', 'port', 'secret', 'snapshot', 'template', 'token', 'volume', 'console', 'request']
// Nearly every record has these, so they show only once it is opened.
const commonDetails = ['address', 'request_id', 'operation', 'session', 'template_digest']

/** @param {Schemas['AuditRecord']} record */
function detailsOf({ details = {}, seq, hash }) {
  const telling = Object.entries(details).filter(([key]) => !commonDetails.includes(key))
  return h('details', {},
    h('summary', {}, telling.map(([key, value]) => `${key}=${value}`).join('  ') || '…'),
    facts([...Object.entries(details), ['seq', seq], ['hash', hash]]))
}

/** @type {PageOpener} */
export function auditPage(main, { signal, query, identity }) {
  const problem = problemPlace()
  const given = (/** @type {string} */ name) => query.get(name) ?? ''
  const body = h('div', {}, loading())
  const form = h('form', { class: 'filters', onsubmit: search },
    field('Action', input('action', { value: given('action'), list: 'kinds', placeholder: 'file, or file.read' })),
    field('Sandbox', input('sandbox_id', { value: given('sandbox_id'), placeholder: 'Its ID' })),
    field('Actor', input('actor', { value: given('actor'), placeholder: 'admin, guest or a token’s ID' })),
    field('Outcome', select('outcome', [['', 'Any'], ['ok', 'OK'], ['failed', 'Failed'], ['refused', 'Refused']], given('outcome'))),
    field('Within', select('hours', [['', 'All time'], ['1', 'An hour'], ['24', 'A day'], ['168', 'A week']], given('hours'))),
    !identity.token && field('Of', select('chain', [['', 'This project'], ['server', 'The server']], given('chain'))),
    h('button', { class: 'primary' }, 'Search'), h('datalist', { id: 'kinds' }, kinds.map(value => h('option', { value }))))
  main.append(pageHeader('Audit', 'Who did what, newest first.'), problem.place, h('section', { class: 'card' }, form, body))
  /** @type {Schemas['AuditRecord'][]} */
  let records = []
  let latestLoad = 0

  /** @param {Event} event */
  function search(event) {
    event.preventDefault()
    const answers = new Answers(form)
    query = new URLSearchParams(filters.map(name => [name, answers.text(name) ?? '']).filter(([, value]) => value))
    history.replaceState(null, '', `#/audit?${query}`)
    load()
  }

  /**
   * @param {string} name
   * @param {string} [value]
   */
  const narrowing = (name, value) => value && h('a', { href: `#/audit?${new URLSearchParams({ ...Object.fromEntries(query), [name]: value })}`, title: value }, shortID(value))

  /** @param {string} [cursor] */
  async function load(cursor) {
    const thisLoad = ++latestLoad
    const { hours, ...exact } = Object.fromEntries(filters.map(name => [name, given(name)]))
    const since = Number(hours) > 0 && Number(hours) < 1e6 ? new Date(Date.now() - Number(hours) * 3600_000).toISOString() : undefined
    try {
      /** @type {Page<Schemas['AuditRecord']>} */
      const { data, next_cursor } = await call('GET', route`/audit`, { query: { ...exact, since, newest_first: true, limit: pageSize, cursor }, signal })
      if (thisLoad !== latestLoad) return
      records = cursor ? [...records, ...data] : data
      problem.report()
      fill(body, records.length === 0 ? empty('No records', query.size ? 'None matches all of those filters.' : 'Nothing has been done in this project yet.') : [
        table(records, record => record.seq, [
          { title: 'Time', class: 'tight', cell: record => h('time', { datetime: record.time, title: record.time, class: 'muted' }, dateAndClock(record.time)) },
          { title: 'Action', class: 'tight', cell: record => record.action },
          { title: 'Outcome', class: 'tight', cell: record => badge(record.outcome) },
          { title: 'Actor', class: 'wide tight', cell: record => narrowing('actor', record.actor) },
          { title: 'Sandbox', class: 'wide tight', cell: record => narrowing('sandbox_id', record.sandbox_id) },
          { title: 'Details', class: 'grow', cell: detailsOf },
        ]),
        next_cursor && h('div', { class: 'more' }, button('Show older', () => load(next_cursor))),
      ])
    } catch (error) {
      problem.report(error)
      if (!cursor) fill(body)
    }
  }

  load()
}
