import { fill, h, svg } from './dom.js'
import { clock } from './format.js'

/** @typedef {{at: number, values: (number | null | undefined)[]}} Sample */

const width = 600
const height = 100

/**
 * Returns 1, 2 or 5 times a power of ten, or a power of two for bytes.
 * @param {number} most
 * @param {boolean} [binary]
 */
function ceilingOf(most, binary) {
  if (binary) return 2 ** Math.ceil(Math.log2(most))
  const power = 10 ** Math.floor(Math.log10(most))
  return power * ([1, 2, 5].find(step => step * power >= most) ?? 10)
}

/**
 * Returns a plot over time, and what gives it new samples.
 * @param {{title: string, series: string[], format: (value: number) => string, least: number, binary?: boolean, sparse?: boolean, none: string}} kind
 *   The axis goes up to `least` at least. A sparse series has dots, since many of its samples have no value.
 */
export function plot({ title, series, format, least, binary, sparse, none }) {
  const legend = h('div', { class: 'legend' })
  const area = h('div', { class: 'plot-area' })
  const cursor = h('div', { class: 'plot-cursor', hidden: true })
  const element = h('figure', { class: 'card plot' }, h('figcaption', {}, h('h2', {}, title), legend), area)
  /** @type {Sample[]} */
  let samples = []
  /** @type {number | undefined} Where the pointer is, from 0 to 1. */
  let pointed
  let start = 0
  let end = 0
  /** @param {Sample} sample */
  const place = sample => (sample.at - start) / (end - start)

  function describe() {
    const known = samples.filter(sample => sample.values.some(value => typeof value === 'number'))
    const distance = (/** @type {Sample} */ sample) => Math.abs(place(sample) - (pointed ?? 1))
    const nearest = known.toSorted((a, b) => distance(a) - distance(b))[0]
    cursor.hidden = pointed === undefined || !nearest
    if (!nearest) return fill(legend)
    cursor.style.left = `${100 * place(nearest)}%`
    fill(legend, pointed !== undefined && h('span', { class: 'muted' }, clock(nearest.at)),
      series.map((name, i) => h('span', { class: `key series-${i}` }, h('span', { class: 'muted' }, name), ' ', format(nearest.values[i] ?? 0))))
  }

  area.addEventListener('pointermove', event => {
    const box = area.querySelector('svg')?.getBoundingClientRect()
    pointed = box && (event.clientX - box.left) / box.width
    describe()
  })
  area.addEventListener('pointerleave', () => ((pointed = undefined), describe()))

  /**
   * @param {number} index
   * @param {number} ceiling
   */
  function line(index, ceiling) {
    const points = samples.flatMap(sample => {
      const value = sample.values[index]
      return typeof value === 'number' ? [`${(width * place(sample)).toFixed(1)} ${(height * (1 - value / ceiling)).toFixed(1)}`] : []
    })
    const [left, right] = [points[0], points.at(-1)].map(point => point?.split(' ')[0])
    return svg('g', { class: `series-${index}` },
      !sparse && left && svg('path', { class: 'fill', d: `M${left} ${height}L${points.join('L')}L${right} ${height}` }),
      left && svg('path', { class: 'stroke', d: `M${points.join('L')}` }),
      left && svg('path', { class: 'dots', d: (sparse ? points : points.slice(-1)).map(point => `M${point}h0`).join('') }))
  }

  /** @param {Sample[]} latest Oldest first. */
  function show(latest) {
    samples = latest
    end = samples.at(-1)?.at ?? 0
    start = Math.min(samples[0]?.at ?? 0, end - 60_000)
    const values = samples.flatMap(sample => sample.values).filter(value => typeof value === 'number')
    const ceiling = ceilingOf(Math.max(least, ...values), binary)
    fill(area, values.length === 0 ? h('p', { class: 'muted' }, none) : [
      h('div', { class: 'axis y' }, [1, 0.5, 0].map(share => h('span', {}, format(share * ceiling)))),
      h('div', { class: 'canvas' },
        svg('svg', { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: 'none', role: 'img', 'aria-label': `${title}: at most ${format(Math.max(...values))}` },
          svg('path', { class: 'rules', d: [0, 0.5, 1].map(share => `M0 ${share * height}H${width}`).join('') }), series.map((_, i) => line(i, ceiling))),
        cursor),
      h('div', { class: 'axis x' }, h('span', {}, clock(start)), h('span', {}, clock(end))),
    ])
    describe()
  }

  show([])
  return { element, show }
}
