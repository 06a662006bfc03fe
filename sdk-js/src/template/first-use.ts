/** How a create waits for a ready-made template's build, and tells of it. */
import type { Call } from '../core/call.js'
import type { Logger } from '../core/options.js'
import { BuildLink } from './build-link.js'
import { lineFor, type OnLogs } from './logs.js'

const QUIET_MS = 10_000

/** Shows each step, and only enough of their output to show that the build is alive. */
function briefLog(logger?: Logger): OnLogs {
  const began = performance.now()
  let shown = began
  return (entry) => {
    const now = performance.now()
    const isDue = now - shown >= QUIET_MS && entry.message.trim()
    if (entry.level === 'debug' || (entry.kind === 'output' && !isDue)) return
    shown = now
    const whole = lineFor(entry, now - began)
    const line = whole.length > 120 ? `${whole.slice(0, 117)}...` : whole
    if (logger) logger.info?.(line)
    else console.error(line)
  }
}

export async function awaitFirstBuild(call: Call, name: string, onLogs?: OnLogs): Promise<void> {
  await new BuildLink(call, onLogs ?? briefLog(call.config.logger)).prepare(name)
}
