// A network rule's two forms. The server judges whether one is valid.

import { Refusal } from './api.js'

/**
 * @param {string} text As the flag --allow takes it.
 * @returns {Schemas['Destination']}
 */
export function parseRule(text) {
  const [, bracketed, plain, ports] = /^(?:\[(.+)\]|([^:]+))(?::(\d+(?:,\d+)*))?$/.exec(text) ?? []
  const host = bracketed ?? plain ?? text
  if (host.includes('://')) throw new Refusal(400, { message: `Write \`${text}\` as a host, with any ports: \`example.com:443\`` })
  const isAddress = host.includes(':') || /^[\d.]+$/.test(host)
  const kind = host.includes('/') ? 'cidr' : isAddress ? 'ip' : host.startsWith('*.') ? 'wildcard_domain' : 'domain'
  return { [kind]: host, ports: ports?.split(',').map(Number) }
}

/** @param {Schemas['Destination']} rule */
export function ruleText({ domain, wildcard_domain, ip, cidr, ports }) {
  const host = domain ?? wildcard_domain ?? ip ?? cidr ?? ''
  if (!ports?.length) return host
  return `${host.includes(':') ? `[${host}]` : host}:${ports.join(',')}`
}
