/** Where a request goes. */
import { getProxyForUrl } from 'proxy-from-env'
import { ConfigurationError } from '../errors.js'

export interface Route {
  secure: boolean
  /** Without the brackets of an IPv6 address. */
  host: string
  port: number
  /** As the Host header has it. */
  authority: string
  /** Of every path. */
  prefix: string
  proxy?: URL
}

export const originOf = (route: Route) => `${route.secure ? 'https' : 'http'}://${route.authority}`

export const isLoopback = (host: string) => /^(localhost|::1|127(\.\d+){3})$/.test(host)

function parseProxy(proxy: string): URL {
  const text = proxy.includes('://') ? proxy : `http://${proxy}`
  const url = URL.canParse(text) ? new URL(text) : undefined
  if (url?.hostname && /^(https?|socks5h?):$/.test(url.protocol)) return url
  // It is not quoted, since it may hold a password.
  throw new ConfigurationError("the proxy's address is not usable", {
    hint: 'Write it as http://HOST:PORT. https, socks5 and socks5h work too.',
  })
}

export function routeTo(address: string, proxy?: string): Route {
  const url = new URL(address)
  const host = url.hostname.replace(/^\[|\]$/g, '')
  const secure = url.protocol === 'https:'
  const way = proxy || (isLoopback(host) ? '' : getProxyForUrl(address))
  const route = {
    secure,
    host,
    port: Number(url.port) || (secure ? 443 : 80),
    authority: url.host,
    prefix: url.pathname.replace(/\/$/, ''),
  }
  // Not enumerable, so that printing a handle shows no password.
  return way ? Object.defineProperty(route, 'proxy', { value: parseProxy(String(way)) }) : route
}
