/**
 * @param {number} amount
 * @param {string} noun
 * @param {string} [plural]
 */
export const count = (amount, noun, plural = noun + 's') => `${amount.toLocaleString('en')} ${amount === 1 ? noun : plural}`

/** @param {number} amount */
const brief = amount => String(amount >= 100 ? Math.round(amount) : Number(amount.toPrecision(amount >= 1 ? 3 : 2)))

/** @param {number} amount */
export function bytes(amount) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(amount, 1)) / 10))
  return `${brief(amount / 1024 ** power)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`
}

/** @param {number} amount */
export const mebibytes = amount => bytes(amount * 2 ** 20)

/** @param {number} amount */
export const milliseconds = amount => (amount < 1000 ? `${brief(amount)} ms` : `${brief(amount / 1000)} s`)

/** @param {number} amount */
export const percent = amount => `${brief(amount)}%`

/** @param {string} time */
export function relative(time) {
  const seconds = (Date.now() - Date.parse(time)) / 1000
  const [size, unit] = /** @type {const} */ ([[86400, 'd'], [3600, 'h'], [60, 'min']]).find(([size]) => Math.abs(seconds) >= size) ?? []
  if (!size) return seconds > -5 ? 'just now' : 'within a minute'
  return seconds > 0 ? `${Math.floor(seconds / size)} ${unit} ago` : `in ${Math.round(-seconds / size)} ${unit}`
}

/** @param {string | number} time */
export const clock = time => new Date(time).toLocaleTimeString(undefined, { hourCycle: 'h23' })

/** @param {string} time */
export const dateAndClock = time => `${new Date(time).toLocaleDateString(undefined, { month: 'short', day: 'numeric' })} ${clock(time)}`

/**
 * Keeps the end, since an ID starts with its time.
 * @param {string} id
 */
export const shortID = id => id.replace(/_[0-9a-f-]{28}(?=[0-9a-f]{8}$)/, '_…')

/** @param {string} digest */
export const shortDigest = digest => digest.replace(/^(sha256:[0-9a-f]{12}).*/, '$1')

/** @param {Schemas['Sandbox']} sandbox */
export const titleOf = sandbox => sandbox.name?.trim() || shortID(sandbox.id)

/** @param {{vcpu: number, memory_mib: number}} size */
export const machineSize = size => `${size.vcpu} vCPU · ${mebibytes(size.memory_mib)}`

/** @param {string[]} argv */
export const commandLine = argv => argv.map(word => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(' ')

/**
 * Turns one of the server's messages into a sentence.
 * @param {string} message
 */
export const sentence = message => message.replace(/^(?!hutch)[a-z](?=[a-z]* )/, letter => letter.toUpperCase()).replace(/[^.?]$/, '$&.')
