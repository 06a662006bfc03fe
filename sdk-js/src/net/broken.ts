/** How a connection fails. None of these reaches a caller: `Call` retries, or explains. */

export class Broken extends Error {}

/** Nothing of the request was sent. */
export class Unconnected extends Broken {}

/** The other side was silent for too long. */
export class Stalled extends Broken {}

/** Trying again would not help: a certificate is bad, or a proxy says no. */
export class Refused extends Broken {
  constructor(
    message: string,
    readonly hint: string,
  ) {
    super(message)
  }
}

const NOT_DIALLED = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|EHOSTUNREACH|ENETUNREACH)$/
const UNTRUSTED = /CERT|^UNABLE_TO_|^EPROTO$|^ERR_SSL_WRONG_VERSION/

export function broken(error: NodeJS.ErrnoException): Broken {
  const code = error.code ?? ''
  const message = error.message || code
  if (UNTRUSTED.test(code)) {
    return new Refused(
      message,
      "Check the URL, or name the server's authority in NODE_EXTRA_CA_CERTS.",
    )
  }
  if (/Socks5 Authentication failed|no accepted authentication/.test(message)) {
    return new Refused('the proxy wants another name or password', 'Check the `proxy` option.')
  }
  return NOT_DIALLED.test(code) ? new Unconnected(message) : new Broken(message)
}
