/** Names of files that are not UTF-8, which a transfer leaves out and reports. */
import { isUtf8 } from 'node:buffer'

/** Bytes that are not UTF-8 become lone surrogates, so that two names never become one. */
export function nameOf(bytes: Buffer): string {
  if (isUtf8(bytes)) return bytes.toString()
  const parts = bytes.toString('latin1').split('/')
  if (parts.length > 1) return parts.map((part) => nameOf(Buffer.from(part, 'latin1'))).join('/')
  return Array.from(bytes, (byte) => String.fromCharCode(byte < 0x80 ? byte : 0xdc00 + byte)).join(
    '',
  )
}

// With the u flag, this matches only half of a pair.
export const isText = (name: string) => !/\p{Surrogate}/u.test(name)

/** With `\xff` for such a byte. */
export const spelled = (name: string) =>
  name.replace(/\p{Surrogate}/gu, (each) => `\\x${(each.charCodeAt(0) & 0xff).toString(16)}`)
