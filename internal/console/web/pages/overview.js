import { call, route } from '../lib/api.js'
import { h, view } from '../lib/dom.js'
import { bytes, count, machineSize, mebibytes, milliseconds, percent, shortDigest } from '../lib/format.js'
import { badge, card, empty, gauge, loading, notice, pageHeader, problemPlace, prose, table, when } from '../lib/parts.js'
import { plot } from '../lib/plot.js'
import { poll } from '../lib/poll.js'

/** @type {PageOpener} */
export const overviewPage = (main, context) => (context.identity.token ? projectOverview : hostOverview)(main, context)

/** @type {PageOpener} */
function hostOverview(main, { signal }) {
  const problem = problemPlace()
  const [lead, warnings, gauges, tables] = [h('span'), h('div', { class: 'stack' }), h('div', { class: 'gauges' }, loading()), h('div', { class: 'pair' })]
  const latency = plot({ title: 'Time to create', series: ['p50', 'p95'], format: milliseconds, least: 10, sparse: true, none: 'No sandbox was created in the last hour.' })
  const load = plot({ title: 'Load', series: ['Processors', 'Memory'], format: percent, least: 100, none: 'No samples yet.' })
  main.append(pageHeader('Overview', lead), problem.place, warnings, gauges, h('div', { class: 'pair' }, latency.element, load.element), tables)

  const showLead = view(lead, (/** @type {[string, string]} */ [version, started]) => ['This host, with all of its projects. hutch ', version, ', started ', when(started), '.'])
  const showWarnings = view(warnings, (/** @type {Schemas['Host']['warnings']} */ all) =>
    all.map(({ summary, fix }) => notice([h('strong', {}, prose(summary)), fix && h('p', {}, prose(fix))], 'busy')))
  const showGauges = view(gauges, hostGauges)
  const showTables = view(tables, (/** @type {Pick<Schemas['Host'], 'runtimes' | 'pools'>} */ host) => [isolation(host.runtimes), pools(host.pools)])

  poll(signal, 2000, async () => {
    /** @type {Schemas['Host']} */
    const host = await call('GET', route`/host`, { signal })
    showLead([host.version, host.started_at])
    showWarnings(host.warnings)
    showGauges(host)
    showTables({ runtimes: host.runtimes, pools: host.pools })
    latency.show(host.history.map(sample => ({ at: Date.parse(sample.at), values: [sample.create_p50_ms, sample.create_p95_ms] })))
    load.show(host.history.map(sample => ({ at: Date.parse(sample.at), values: [sample.cpu_percent, (100 * sample.memory_committed_bytes) / host.memory.budget_bytes] })))
  }, problem.report)
}

/** @param {Schemas['Host']} host */
function hostGauges({ sandboxes, waiting, memory, disk, history }) {
  const others = Object.entries({ ...sandboxes, 'waiting for memory': waiting }).filter(([state, amount]) => state !== 'running' && amount > 0)
  const creates = history.reduce((sum, sample) => sum + sample.creates, 0)
  const hits = history.reduce((sum, sample) => sum + sample.pool_hits, 0)
  const usedDisk = disk.total_bytes - disk.free_bytes
  return [
    gauge('Running sandboxes', h('a', { href: '#/sandboxes' }, sandboxes.running ?? 0), others.map(([state, amount]) => `${amount} ${state}`).join(', ') || 'None at rest'),
    gauge('Created in the last hour', creates, creates ? `${percent((100 * hits) / creates)} from a warm pool` : 'None from a warm pool'),
    gauge('Memory', bytes(memory.committed_bytes), `of ${bytes(memory.budget_bytes)} for sandboxes`, memory.committed_bytes / memory.budget_bytes),
    gauge('Disk', bytes(usedDisk), `${bytes(disk.free_bytes)} free`, usedDisk / disk.total_bytes),
  ]
}

/** @param {Schemas['Host']['runtimes']} runtimes */
const isolation = runtimes => card('Isolation in use', runtimes.length === 0
  ? empty('No runtime is chosen yet', 'The first sandbox chooses one.')
  : table(runtimes, row => row.runtime + row.isolation, [
    { title: 'Runtime', cell: row => [row.runtime, row.default && h('span', { class: 'muted' }, ' (default)')] },
    { title: 'Isolation', cell: row => badge(row.isolation) },
    { title: 'Sandboxes', class: 'number', cell: row => row.sandboxes },
  ]))

/** @param {Schemas['Host']['pools']} all */
const pools = all => card('Warm pools', all.length === 0
  ? empty('No pool is kept', 'Each template that is in use gets one, so that its next sandbox starts at once.')
  : table(all, row => JSON.stringify(row), [
    { title: 'Template', class: 'grow', cell: row => shortDigest(row.template) },
    { title: 'Runtime', class: 'wide', cell: row => row.runtime },
    { title: 'Size', class: 'tight', cell: machineSize },
    { title: 'Ready', class: 'number', cell: row => `${row.ready} of ${row.wanted}` },
  ]))

/**
 * Is for a token other than the admin's, which may not see the host.
 * @type {PageOpener}
 */
function projectOverview(main, { signal, identity }) {
  const problem = problemPlace()
  const gauges = h('div', { class: 'gauges' })
  main.append(pageHeader('Overview', `What the project ${identity.project.name} uses. The admin token also sees the host.`), problem.place, gauges)
  const show = view(gauges, (/** @type {Schemas['Project']} */ { usage, quota }) =>
    /** @type {const} */ ([
      ['Sandboxes', 'sandboxes', String], ['Processors', 'vcpu', (/** @type {number} */ amount) => count(amount, 'vCPU')],
      ['Memory', 'memory_mib', mebibytes], ['Disk', 'disk_mib', mebibytes], ['Snapshots', 'snapshots', String],
    ]).map(([label, key, format]) => {
      const limit = quota[key]
      return limit ? gauge(label, format(usage[key]), `of ${format(limit)}`, usage[key] / limit) : gauge(label, format(usage[key]), 'No quota')
    }))
  poll(signal, 3000, async () => show(/** @type {Schemas['Identity']} */ (await call('GET', route`/identity`, { signal })).project), problem.report)
}
