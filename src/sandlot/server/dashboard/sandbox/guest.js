// A sandbox's commands and files, through Connect's JSON codec and /files. No call wakes it.

import { Refusal, send, withQuery } from '../api.js'

const HEAD = 5 // of each message in a stream: a byte of flags, then its length
const END_OF_STREAM = 2
export const AS_ROOT = { Authorization: `Basic ${btoa('root:')}` }

function joined(pieces) {
  const whole = new Uint8Array(pieces.reduce((sum, piece) => sum + piece.length, 0))
  let offset = 0
  for (const piece of pieces) {
    whole.set(piece, offset)
    offset += piece.length
  }
  return whole
}

async function* pieces(response) {
  const reader = response.body.getReader()
  try {
    for (let next; !(next = await reader.read()).done;) yield next.value
  } finally {
    reader.cancel().catch(() => {}) // which fails only if the read has failed already
  }
}

export class Guest {
  #headers

  constructor({ sandboxID, envdAccessToken }) {
    this.#headers = {
      'E2b-Sandbox-Id': sandboxID,
      'E2b-Sandbox-Port': '49983',
      'X-Access-Token': envdAccessToken,
      'Sandlot-Wake': 'false',
    }
  }

  #post(method, type, body, { headers, ...options } = {}) {
    const all = {
      ...this.#headers,
      'Content-Type': type,
      'Connect-Protocol-Version': '1',
      ...headers,
    }
    return send(method, { method: 'POST', headers: all, body, ...options })
  }

  async call(method, message, options) {
    return (await this.#post(method, 'application/json', JSON.stringify(message), options)).json()
  }

  async *stream(method, message, signal) {
    const body = joined([new Uint8Array(HEAD), new TextEncoder().encode(JSON.stringify(message))])
    new DataView(body.buffer).setUint32(1, body.length - HEAD)
    let held = new Uint8Array()
    for await (const piece of pieces(
      await this.#post(method, 'application/connect+json', body, { signal }),
    )) {
      held = joined([held, piece])
      while (held.length >= HEAD) {
        const end = HEAD + new DataView(held.buffer, held.byteOffset).getUint32(1)
        if (held.length < end) break
        const said = JSON.parse(new TextDecoder().decode(held.subarray(HEAD, end)))
        if (held[0] & END_OF_STREAM) {
          if (said.error) throw new Refusal(200, said.error.message, said.error.code)
          return
        }
        yield said
        held = held.subarray(end)
      }
    }
  }

  async list(path, options) {
    return (await this.call('filesystem.Filesystem/ListDir', { path }, options)).entries ?? []
  }

  /** At most `most` bytes, whatever size the guest has claimed for the file. */
  async read(path, most, signal) {
    const response = await send(withQuery('files', { path, username: 'root' }), {
      headers: this.#headers,
      signal,
    })
    const found = []
    let length = 0
    for await (const piece of pieces(response)) {
      found.push(piece)
      if ((length += piece.length) > most) break
    }
    return { data: joined(found).subarray(0, most), cut: length > most }
  }

  /** Null if there is no such file, as when a process has just ended. */
  async text(path, most, signal) {
    try {
      return new TextDecoder().decode((await this.read(path, most, signal)).data)
    } catch (error) {
      if (error.status === 404) return null
      throw error
    }
  }
}
