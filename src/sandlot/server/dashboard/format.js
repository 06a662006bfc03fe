const rounded = (value) =>
  value.toLocaleString('en', { maximumFractionDigits: value < 100 ? 1 : 0 })

export const count = (value) => value.toLocaleString('en')
export const percent = (value) => `${rounded(value)}%`
export const megabytes = (value) => bytes(value * 2 ** 20)
export const size = ({ cpuCount, memoryMB }) => `${cpuCount} CPU · ${megabytes(memoryMB)}`
export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: 'h23' })
export const shortName = (name) => name.replace(/^default\//, '').replace(/:default$/, '')
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1)

export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10))
  return `${rounded(value / 1024 ** power)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`
}

export function duration(seconds) {
  if (seconds < 60) return `${rounded(seconds)} s`
  if (seconds < 3600) return `${Math.round(seconds / 60)} min`
  return seconds < 2 * 86400
    ? `${rounded(seconds / 3600)} h`
    : `${count(Math.round(seconds / 86400))} days`
}

export function relative(time) {
  const seconds = Math.round((new Date(time) - Date.now()) / 1000)
  if (Math.abs(seconds) < 5) return 'now'
  return seconds < 0 ? `${duration(-seconds)} ago` : `in ${duration(seconds)}`
}

export function moment(time) {
  return `${new Date(time).toLocaleDateString([], { month: 'short', day: 'numeric' })}, ${clock(time)}`
}

/** As one would type it into a shell. */
export function commandLine(words) {
  const quoted = (word) =>
    /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`
  return words.map(quoted).join(' ')
}
