/** A sandbox's network options. Keys are checked here, and values by the server. */
import type { Wire } from '../core/control.js'
import { onlyKnown } from '../core/options.js'
import { InvalidArgumentError, UnsupportedError } from '../errors.js'

export const ALL_TRAFFIC = '0.0.0.0/0'

export interface SandboxNetworkTransform {
  /** Set on each request, in place of the guest's own. A value can hold `Secret.fill(name)`. */
  headers?: Record<string, string>
}

/** What a rule's function is given. E2B's has only `iam`, which Sandlot refuses. */
export interface SandboxNetworkTransformContext {
  readonly iam: { tokens: Record<string, string> }
}

export type SandboxNetworkTransformResolver = (
  context: SandboxNetworkTransformContext,
) => SandboxNetworkTransform

export interface SandboxNetworkRule {
  /** Without one, placeholders that the guest sends are still filled. */
  transform?: SandboxNetworkTransform | SandboxNetworkTransformResolver
}

export type SandboxNetworkRules =
  Record<string, SandboxNetworkRule[]> | Map<string, SandboxNetworkRule[]>

export interface SandboxNetworkSelectorContext {
  allTraffic: string
  rules: Map<string, SandboxNetworkRule[]>
}

export type SandboxNetworkSelector =
  string[] | ((context: SandboxNetworkSelectorContext) => string[])

export interface SandboxEgressProxyTLSOpts {
  /** The name that its certificate must have. By default the host in `address`. */
  serverName?: string
  /** The authority to trust, as PEM. By default the server's. */
  caCert?: string
}

export interface SandboxEgressProxyOpts {
  /** A SOCKS5 proxy, as `host:port`. */
  address: string
  username?: string
  password?: string
  tls?: boolean | SandboxEgressProxyTLSOpts
}

interface EgressOpts {
  /** Addresses, ranges and domains. It beats `denyOut`, where a domain needs `ALL_TRAFFIC`. */
  allowOut?: SandboxNetworkSelector
  /** Addresses and ranges. */
  denyOut?: SandboxNetworkSelector
  /** For each domain, a list of one rule for its HTTPS requests. A rule grants no access. */
  rules?: SandboxNetworkRules
  /** Carries what the policy allows. */
  egressProxy?: SandboxEgressProxyOpts
  /** By default the host's resolver. */
  dnsServers?: string[]
}

interface PortOpts {
  /** By default true. If false, its ports need its `trafficAccessToken`. */
  allowPublicTraffic?: boolean
  /** Whether a port that listens only on its loopback can be reached. By default true. */
  exposeLocalhostPorts?: boolean
  /** The Host header that its ports are sent, in which `${PORT}` stands for the port. */
  maskRequestHost?: string
  /** Those of its ports that speak TLS. */
  httpsPorts?: number[]
}

export interface SandboxNetworkOpts extends EgressOpts, PortOpts {}

export interface SandboxNetworkUpdate extends EgressOpts {
  /** False is the same as `ALL_TRAFFIC` in `denyOut`. */
  allowInternetAccess?: boolean
}

export interface SandboxNetworkRuleInfo {
  transform?: SandboxNetworkTransform
}

export type SandboxEgressProxyTLSInfo = Pick<SandboxEgressProxyTLSOpts, 'serverName'>

export interface SandboxEgressProxyInfo extends Pick<
  SandboxEgressProxyOpts,
  'address' | 'username'
> {
  tls?: SandboxEgressProxyTLSInfo
}

/** The options in force, without the proxy's password and `caCert`. */
export interface SandboxNetworkInfo extends PortOpts {
  allowOut?: string[]
  denyOut?: string[]
  rules?: Record<string, SandboxNetworkRuleInfo[]>
  egressProxy?: SandboxEgressProxyInfo
  dnsServers?: string[]
}

const EGRESS = ['allowOut', 'denyOut', 'rules', 'egressProxy', 'dnsServers'] as const
const PORTS = [
  'allowPublicTraffic',
  'exposeLocalhostPorts',
  'maskRequestHost',
  'httpsPorts',
] as const

const CONTEXT: SandboxNetworkTransformContext = {
  get iam(): never {
    throw new UnsupportedError(
      'iam cannot be honoured: Sandlot does not mint workload identity tokens',
    )
  },
}

function listOf<T>(value: T[], where: string): T[] {
  if (Array.isArray(value)) return value
  throw new InvalidArgumentError(
    `${where} must be a list, or where it may be, a function that is not async`,
  )
}

function ruleFields(rule: SandboxNetworkRule, where: string): Wire['Rule'] {
  const { transform = {} } = onlyKnown(rule, ['transform'], where)
  const resolved = typeof transform === 'function' ? transform(CONTEXT) : transform
  const { headers = {} } = onlyKnown(resolved, ['headers'], `${where}.transform`)
  return { transform: { headers } }
}

function proxyFields(proxy: SandboxEgressProxyOpts): Wire['EgressProxy'] {
  const where = 'network.egressProxy'
  const { tls, ...rest } = onlyKnown(proxy, ['address', 'username', 'password', 'tls'], where)
  if (!tls) return rest
  const chosen = tls === true ? {} : onlyKnown(tls, ['serverName', 'caCert'], `${where}.tls`)
  return { ...rest, tls: { enabled: true, ...chosen } }
}

function egressFields({ allowOut, denyOut, rules: given, egressProxy, dnsServers }: EgressOpts) {
  const rules = given instanceof Map ? given : new Map(Object.entries(given ?? {}))
  const selected = (selector: SandboxNetworkSelector | undefined, where: string) =>
    selector == null
      ? undefined
      : listOf(
          typeof selector === 'function' ? selector({ allTraffic: ALL_TRAFFIC, rules }) : selector,
          where,
        )
  const resolved = [...rules].map(([host, list]) => {
    const where = `network.rules[${JSON.stringify(host)}]`
    return [host, listOf(list, where).map((rule) => ruleFields(rule, where))] as const
  })
  return {
    allowOut: selected(allowOut, 'network.allowOut'),
    denyOut: selected(denyOut, 'network.denyOut'),
    rules: given && Object.fromEntries(resolved),
    egressProxy: egressProxy && proxyFields(egressProxy),
    dnsServers,
  }
}

export function newNetwork(network: SandboxNetworkOpts): Wire['NewNetwork'] {
  return { ...onlyKnown(network, [...EGRESS, ...PORTS], 'network'), ...egressFields(network) }
}

export function networkUpdate(network: SandboxNetworkUpdate): Wire['NetworkUpdate'] {
  const { allowInternetAccess } = onlyKnown(network, [...EGRESS, 'allowInternetAccess'], 'network')
  return { ...egressFields(network), allow_internet_access: allowInternetAccess }
}

export function networkOf(wire: object): SandboxNetworkInfo {
  const info: SandboxNetworkInfo = wire
  if (!info.egressProxy?.tls) return info
  const { serverName } = info.egressProxy.tls
  return { ...info, egressProxy: { ...info.egressProxy, tls: serverName ? { serverName } : {} } }
}
