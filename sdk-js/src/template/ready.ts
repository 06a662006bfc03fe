/** Commands that succeed once a template's service is up. */
import { quote, whole, word } from './arguments.js'

const SOCKET_TABLES = '/proc/net/tcp /proc/net/tcp6 /proc/net/udp /proc/net/udp6'
const DAY_MS = 24 * 3600_000

/** A shell command, which the build repeats until it succeeds. */
export class ReadyCmd {
  private readonly cmd: string

  constructor(cmd: string) {
    this.cmd = word(cmd, 'a ready command')
  }

  getCmd(): string {
    return this.cmd
  }
}

/** Ready once something listens on the TCP or UDP port. */
export function waitForPort(port: number): ReadyCmd {
  // Few images have `ss` or `pgrep`. 0A is TCP's LISTEN, and 07 an unconnected UDP socket.
  const hex = whole(port, 'port', 1, 65535).toString(16).toUpperCase().padStart(4, '0')
  return new ReadyCmd(`grep -qsE ':${hex} 0+:0000 (0A|07)' ${SOCKET_TABLES}`)
}

/** Ready once a GET is answered with that status. The template must have `curl`. */
export function waitForURL(url: string, statusCode = 200): ReadyCmd {
  const fetch = `curl -s -o /dev/null -w '%{http_code}' --url ${quote(word(url, 'url'))}`
  return new ReadyCmd(`[ "$(${fetch})" = ${whole(statusCode, 'statusCode', 100, 599)} ]`)
}

/** Ready once a process's name matches, as for `pgrep`. */
export function waitForProcess(processName: string): ReadyCmd {
  return new ReadyCmd(`grep -qsE -e ${quote(word(processName, 'processName'))} /proc/[0-9]*/comm`)
}

/** Ready once the file exists. */
export function waitForFile(filename: string): ReadyCmd {
  return new ReadyCmd(`[ -f ${quote(word(filename, 'filename'))} ]`)
}

/** Ready after this many milliseconds, and at least a second. */
export function waitForTimeout(timeoutMs: number): ReadyCmd {
  return new ReadyCmd(`sleep ${Math.max(1, whole(timeoutMs, 'timeoutMs', 0, DAY_MS) / 1000)}`)
}
