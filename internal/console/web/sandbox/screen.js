// xterm.js, within a policy that allows no inline style.

import { FitAddon } from '/vendor/addon-fit.mjs'
import { Terminal } from '/vendor/xterm.mjs'

/**
 * Returns a document whose elements get their styles through the object model, which the policy does allow.
 * @param {AbortSignal} signal Ends the style sheets.
 */
function documentWithoutInlineStyles(signal) {
  /** @param {string} tag */
  function createElement(tag) {
    if (tag === 'style') {
      const sheet = new CSSStyleSheet()
      document.adoptedStyleSheets.push(sheet)
      signal.addEventListener('abort', () => (document.adoptedStyleSheets = document.adoptedStyleSheets.filter(other => other !== sheet)))
      return Object.defineProperty(document.createElement('template'), 'textContent', { set: text => sheet.replaceSync(text) })
    }
    const element = document.createElement(tag)
    const setAttribute = element.setAttribute.bind(element)
    element.setAttribute = (name, value) => (name === 'style' ? void (element.style.cssText = value) : setAttribute(name, value))
    return element
  }
  return new Proxy(document, {
    get(real, name) {
      const member = name === 'createElement' ? createElement : Reflect.get(real, name)
      return typeof member === 'function' ? member.bind(real) : member
    },
  })
}

/**
 * Opens a terminal that fills an element, until the signal ends it.
 * @param {HTMLElement} element
 * @param {AbortSignal} signal
 */
export function openScreen(element, signal) {
  const style = getComputedStyle(element)
  const terminal = new Terminal({
    documentOverride: documentWithoutInlineStyles(signal), fontFamily: style.fontFamily, fontSize: 13, lineHeight: 1.2, scrollback: 5000,
    theme: { background: style.backgroundColor, foreground: style.color }, minimumContrastRatio: 4.5,
    // What a guest prints stays text, also if it asks to be a link.
    linkHandler: { activate() {} },
  })
  const fit = new FitAddon()
  terminal.loadAddon(fit)
  terminal.open(element)
  // The shell takes Tab, so this is the keyboard's way out.
  terminal.attachCustomKeyEventHandler(event => !(event.key === 'Tab' && event.shiftKey))
  const resizes = new ResizeObserver(() => requestAnimationFrame(() => element.checkVisibility() && fit.fit()))
  resizes.observe(element)
  fit.fit()
  signal.addEventListener('abort', () => (resizes.disconnect(), terminal.dispose()))
  return terminal
}
