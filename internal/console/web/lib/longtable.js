import { fill, h } from './dom.js'
import { cellsOf, tableHead } from './parts.js'

/** @import {Column} from './parts.js' */

// As in the style sheet.
const rowHeight = 52
// These let the keyboard reach the next row before it is in view.
const spareRows = 8

/**
 * Returns a table that has elements only for the rows in view, and what gives it new rows.
 * @template {{id: string}} Row
 * @param {string} label
 * @param {Column<Row>[]} columns
 * @param {AbortSignal} signal
 */
export function longTable(label, columns, signal) {
  const [above, below] = [h('tr', { class: 'spacer', 'aria-hidden': 'true' }), h('tr', { class: 'spacer', 'aria-hidden': 'true' })]
  const table = h('table', { 'aria-label': label }, tableHead(columns), h('tbody', {}, above, below))
  const element = h('div', { class: 'table long', onscroll: draw }, table)
  /** @type {Row[]} */
  let rows = []
  /** @type {Map<string, {row: Row, line: HTMLTableRowElement}>} */
  const drawn = new Map()

  function draw() {
    const inView = Math.ceil(element.clientHeight / rowHeight)
    const first = Math.max(0, Math.min(Math.floor(element.scrollTop / rowHeight), rows.length - inView) - spareRows)
    const wanted = rows.slice(first, first + inView + 2 * spareRows)
    for (const [id, { line }] of drawn) {
      if (wanted.some(row => row.id === id)) continue
      line.remove()
      drawn.delete(id)
    }
    // A line that stays is never moved, which would take the focus from it.
    let previous = above
    for (const [i, row] of wanted.entries()) {
      const known = drawn.get(row.id)
      const line = known?.line ?? h('tr', { 'data-key': row.id })
      if (known?.row !== row) fill(line, cellsOf(columns, row))
      if (!known) previous.after(line)
      line.ariaRowIndex = String(first + i + 2)
      drawn.set(row.id, { row, line })
      previous = line
    }
    above.style.height = `${first * rowHeight}px`
    below.style.height = `${(rows.length - first - wanted.length) * rowHeight}px`
  }

  const resizes = new ResizeObserver(() => requestAnimationFrame(draw))
  resizes.observe(element)
  signal.addEventListener('abort', () => resizes.disconnect())

  /** @param {Row[]} latest Rows that stay must keep their order. */
  function show(latest) {
    rows = latest
    table.ariaRowCount = String(rows.length + 1)
    draw()
  }

  return { element, show }
}
