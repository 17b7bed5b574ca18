/**
 * Waits that long, and then until the page is in view. It ends early with the signal.
 * @param {AbortSignal} signal
 * @param {number} milliseconds
 * @returns {Promise<void>}
 */
export function rest(signal, milliseconds) {
  return new Promise(resolve => {
    const over = new AbortController()
    const end = () => (over.abort(), resolve())
    if (signal.aborted) return end()
    signal.addEventListener('abort', end, { signal: over.signal })
    setTimeout(() => (document.hidden ? document.addEventListener('visibilitychange', end, { signal: over.signal }) : end()), milliseconds)
  })
}

/**
 * Repeats a load until the signal ends it, or it returns false.
 * @param {AbortSignal} signal
 * @param {number} milliseconds
 * @param {() => Promise<boolean | void>} load
 * @param {(error?: unknown) => void} report Gets the outcome of each.
 */
export async function poll(signal, milliseconds, load, report) {
  for (let more = true; more && !signal.aborted; await rest(signal, milliseconds)) {
    try {
      more = (await load()) !== false
      report()
    } catch (error) {
      if (signal.aborted) return
      report(error)
      // No later try would have more scopes.
      more = /** @type {{status?: number}} */ (error).status !== 403
    }
  }
}
