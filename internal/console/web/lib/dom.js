// Elements are made here and nowhere else, and a string only ever becomes a text node.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | readonly Leaf[] | readonly (readonly Leaf[])[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes */

// Controls, and the marks that reorder text, with which a file could pass for another.
const unprintable = /(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu
// A browser takes seconds to lay thousands out on one letter.
const pileOfMarks = /(\p{M}{30})\p{M}+/gu

/** @param {string} text */
export const printable = text => text.replace(unprintable, '\ufffd').replace(pileOfMarks, '$1\ufffd')

/** @param {Child[]} children */
function nodesOf(children) {
  return children.flat(2).flatMap(child => {
    if (child instanceof Node) return [child]
    return child === false || child === null || child === undefined ? [] : [document.createTextNode(printable(String(child)))]
  })
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function dress(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') element.addEventListener(name.replace(/^on/, ''), value)
    else if (value === true) element.setAttribute(name, '')
    else if (value !== false && value !== null && value !== undefined) element.setAttribute(name, String(value))
  }
  for (const node of nodesOf(children)) element.append(node)
  return element
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes] A function is a listener, as in onclick.
 * @param {Child[]} children
 */
export const h = (tag, attributes = {}, ...children) => dress(document.createElement(tag), attributes, children)

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {Child[]} children
 */
export const svg = (tag, attributes = {}, ...children) => dress(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children)

/** @param {Element} element */
const focusKey = element => `${element.closest('[data-key]')?.getAttribute('data-key')} ${element.getAttribute('aria-label') ?? element.textContent}`

/**
 * Replaces what is in an element. The keyboard's focus goes to the like of the control that had it.
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  const focused = document.activeElement !== element && element.contains(document.activeElement) ? document.activeElement : null
  const key = focused && focusKey(focused)
  element.replaceChildren()
  dress(element, {}, children)
  if (!focused) return
  const like = [...element.querySelectorAll('a, button, summary')].find(control => focusKey(control) === key)
  if (like instanceof HTMLElement) like.focus({ preventScroll: true })
}

/**
 * Returns what fills an element from data, unless that is as it was. A selection of text thus outlasts a poll.
 * @template Data
 * @param {Element} element
 * @param {(data: Data) => Child} render
 */
export function view(element, render) {
  let shown = ''
  return (/** @type {Data} */ data) => {
    const next = JSON.stringify([data])
    if (next !== shown) fill(element, render(data))
    shown = next
  }
}

const icons = {
  overview: 'M3 13a9 9 0 0 1 18 0v5H3zM12 14l4-5',
  sandboxes: 'M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9',
  templates: 'M12 4l9 4.5-9 4.5-9-4.5zM3 12.5l9 4.5 9-4.5M3 16.5l9 4.5 9-4.5',
  tokens: 'M11 12a4 4 0 1 0-8 0 4 4 0 0 0 8 0h10v4M17 12v3',
  secrets: 'M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3',
  audit: 'M6 3h12v18H6zM9 8h6M9 12h6M9 16h3',
  pause: 'M9 5v14M15 5v14',
  suspend: 'M19 14a8 8 0 1 1-9-10 7 7 0 0 0 9 10z',
  wake: 'M8 5l11 7-11 7z',
  fork: 'M12 21v-8M12 13L6 7V3M12 13l6-6V3',
  snapshot: 'M3 8h4l2-3h6l2 3h4v11H3zM15 13a3 3 0 1 0-6 0 3 3 0 0 0 6 0',
  remove: 'M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13',
  add: 'M12 5v14M5 12h14',
  upload: 'M12 16V4M7 9l5-5 5 5M4 20h16',
  download: 'M12 4v12M7 11l5 5 5-5M4 20h16',
  folder: 'M3 5h6l2 3h10v11H3z',
  file: 'M6 3h8l4 4v14H6zM14 3v4h4',
  refresh: 'M20 12a8 8 0 1 1-3-6.2L20 8M20 3v5h-5',
  copy: 'M9 9h11v11H9zM5 15H4V4h11v1',
  close: 'M6 6l12 12M18 6L6 18',
  warning: 'M12 4l9 16H3zM12 10v4M12 17v.1',
  theme: 'M21 12a9 9 0 1 0-18 0 9 9 0 0 0 18 0M12 3v18M12 8l7-1M12 13l9-1M12 18l7-1',
  leave: 'M10 4H5v16h5M10 12h10M16 8l4 4-4 4',
}

/** @typedef {keyof typeof icons} IconName */

/** @param {IconName} name */
export const icon = name => svg('svg', { class: 'icon', viewBox: '0 0 24 24', 'aria-hidden': 'true' }, svg('path', { d: icons[name] }))
