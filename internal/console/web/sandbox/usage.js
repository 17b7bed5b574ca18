import { call, route } from '../lib/api.js'
import { h, view } from '../lib/dom.js'
import { bytes, count, percent } from '../lib/format.js'
import { gauge, loading, problemPlace } from '../lib/parts.js'
import { plot } from '../lib/plot.js'
import { poll } from '../lib/poll.js'

const keptSamples = 600

/** @type {PanelOpener} */
export function usagePanel(panel, { id, fleet }) {
  const problem = problemPlace()
  const gauges = h('div', { class: 'gauges' }, loading())
  const processors = plot({ title: 'Processors', series: ['Of its vCPUs'], format: percent, least: 100, none: 'Measuring…' })
  const memory = plot({ title: 'Memory', series: ['In the guest', 'On the host'], format: bytes, least: 2 ** 26, binary: true, none: 'Measuring…' })
  panel.append(problem.place, gauges, h('div', { class: 'pair' }, processors.element, memory.element),
    h('p', { class: 'muted small' }, 'Sampled each second while this part is open. All but the host’s memory and the network is the guest’s own word.'))
  /** @type {{at: number, stats: Schemas['Stats'], busy?: number}[]} */
  let samples = []

  const showGauges = view(gauges, (/** @type {Schemas['Stats']} */ stats) => [
    gauge('Memory', bytes(stats.memory_current), `of ${bytes(stats.memory_max)}`, stats.memory_current / stats.memory_max),
    gauge('Disk', bytes(stats.disk_current), `of ${bytes(stats.disk_max)}`, stats.disk_current / stats.disk_max),
    stats.pids_max
      ? gauge('Processes and threads', stats.pids_current, `of ${stats.pids_max.toLocaleString('en')}`, stats.pids_current / stats.pids_max)
      : gauge('Processes and threads', stats.pids_current, 'Only memory limits them'),
    gauge('Network', `${bytes(stats.network_rx_bytes)} in`, `${bytes(stats.network_tx_bytes)} out, ${count(stats.tcp_active_connections, 'open connection')}`),
  ])

  return shown => poll(shown, 1000, async () => {
    /** @type {Schemas['Stats']} */
    const stats = await call('GET', route`/sandboxes/${id}/stats`, { signal: shown })
    const [at, last, vcpus] = [Date.now(), samples.at(-1), fleet.byID.get(id)?.size.vcpu ?? 1]
    // The count starts afresh at a boot.
    const busy = last && Math.min(1, Math.max(0, stats.cpu_usage_usec - last.stats.cpu_usage_usec) / (1000 * (at - last.at) * vcpus))
    samples = [...samples.slice(-keptSamples), { at, stats, busy }]
    showGauges(stats)
    processors.show(samples.map(({ at, busy }) => ({ at, values: [busy && 100 * busy] })))
    memory.show(samples.map(({ at, stats }) => ({ at, values: [stats.memory_current, stats.host_memory_bytes] })))
  }, problem.report)
}
