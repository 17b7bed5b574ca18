// xterm.js, within a policy that allows no inline style.

import { FitAddon } from '/vendor/addon-fit.mjs'
import { Terminal } from '/vendor/xterm.mjs'

// It gives a cell an exact colour by this attribute. The policy does allow the same through the object model.
HTMLSpanElement.prototype.setAttribute = function (/** @type {string} */ name, /** @type {string} */ value) {
  if (name === 'style') this.style.cssText = value
  else HTMLElement.prototype.setAttribute.call(this, name, value)
}

// xterm.js loops as often as these sequences say, so one of 13 bytes could freeze the page. No screen needs more.
const repeatingSequences = 'ILMSTZb'
const maxRepeats = 1000

/**
 * Has each style element that is made during a call stand for a constructed sheet. xterm.js has an option for another
 * document, but does not heed it everywhere.
 * @param {AbortSignal} signal Ends the sheets.
 * @param {() => void} call
 */
function withConstructedSheets(signal, call) {
  const create = document.createElement.bind(document)
  /** @param {string} tag */
  function createElement(tag) {
    if (tag !== 'style') return create(tag)
    const sheet = new CSSStyleSheet()
    document.adoptedStyleSheets.push(sheet)
    signal.addEventListener('abort', () => (document.adoptedStyleSheets = document.adoptedStyleSheets.filter(other => other !== sheet)))
    return Object.defineProperty(create('template'), 'textContent', { set: sheet.replaceSync.bind(sheet) })
  }
  Object.assign(document, { createElement })
  try {
    call()
  } finally {
    Reflect.deleteProperty(document, 'createElement')
  }
}

/**
 * Opens a terminal that fills an element, until the signal ends it.
 * @param {HTMLElement} element
 * @param {AbortSignal} signal
 */
export function openScreen(element, signal) {
  signal.throwIfAborted()
  const style = getComputedStyle(element)
  const terminal = new Terminal({
    fontFamily: style.fontFamily, fontSize: 13, lineHeight: 1.2, scrollback: 5000,
    theme: { background: style.backgroundColor, foreground: style.color }, minimumContrastRatio: 4.5,
    // What a guest prints stays text, also if it asks to be a link.
    linkHandler: { activate() {} },
  })
  for (const final of repeatingSequences) terminal.parser.registerCsiHandler({ final }, ([times]) => Number(times) > maxRepeats)
  const fit = new FitAddon()
  terminal.loadAddon(fit)
  withConstructedSheets(signal, () => terminal.open(element))
  // The shell takes Tab, so this is the keyboard's way out.
  terminal.attachCustomKeyEventHandler(event => !(event.key === 'Tab' && event.shiftKey))
  const resizes = new ResizeObserver(() => requestAnimationFrame(() => element.checkVisibility() && fit.fit()))
  resizes.observe(element)
  fit.fit()
  signal.addEventListener('abort', () => (resizes.disconnect(), terminal.dispose()))
  return terminal
}
