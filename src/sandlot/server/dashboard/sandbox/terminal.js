import { fill, h } from '../dom.js'
import { until, visible, whileVisible } from '../live.js'
import { button, empty, muted, problem } from '../widgets.js'

const PROCESS = 'process.Process'
const VARIABLES = { TERM: 'xterm-256color', LANG: 'C.UTF-8' }
const MOST_AT_ONCE = 1 << 16
const THEME = {
  background: '#141210',
  foreground: '#e9e4dc',
  cursor: '#f0a35e',
  selectionBackground: '#5c4a36',
}

let library

function loadLibrary() {
  if (!library) {
    const style = h('link', { rel: 'stylesheet', href: 'dashboard/xterm/xterm.css' })
    const styled = new Promise((onload, onerror) => Object.assign(style, { onload, onerror }))
    document.head.append(style)
    library = Promise.all([import('../xterm/xterm.js'), import('../xterm/addon-fit.js'), styled])
  }
  return library
}

const missing = () =>
  empty(
    'The terminal needs xterm.js, which this server lacks',
    [
      'A released package has it. In a checkout, run ',
      h('code', {}, 'scripts/install-xterm'),
      ' and reload this page. ',
    ],
    [h('code', {}, 'sandlot sandbox connect'), ' also opens a terminal.'],
  )

/**
 * A shell that lasts as long as its sandbox's page. Its output is followed only while it is in view,
 * which leaves the browser's few connections free, and then from where it was left.
 */
export class Shell {
  #guest
  #screen = h('div.screen')
  #status = h('div.status')
  #element = h('div.stack', {}, h('div.terminal-frame', {}, this.#screen), this.#status)
  #terminal
  #fit
  #process = null // its selector, once it has been asked for
  #started = false
  #offset = 0 // of the next byte of output, or null once some has been lost
  #unsent = [] // of binary strings
  #sending = false

  constructor(guest, lifetime) {
    this.#guest = guest
    addEventListener('pagehide', () => this.#hangUp(), { signal: lifetime })
    lifetime.addEventListener('abort', () => {
      this.#hangUp()
      this.#terminal?.dispose()
    })
  }

  show(signal) {
    const holder = h('div', {}, h('p.loading', { role: 'status' }, 'Loading…'))
    const open = ([{ Terminal }, { FitAddon }]) => {
      if (signal.aborted) return
      fill(holder, this.#element)
      if (!this.#terminal) this.#create(Terminal, FitAddon)
      const sizes = new ResizeObserver(() => this.#fit.fit())
      sizes.observe(this.#screen)
      signal.addEventListener('abort', () => sizes.disconnect())
      this.#fit.fit()
      // After a resume, the button that was pressed keeps the focus.
      if (document.activeElement.tagName !== 'BUTTON') this.#terminal.focus()
      this.#follow(signal)
    }
    loadLibrary().then(open, () => fill(holder, missing()))
    return holder
  }

  forget() {
    this.#process = null
    this.#started = false
    this.#offset = 0
    this.#unsent = []
  }

  #create(Terminal, FitAddon) {
    const terminal = (this.#terminal = new Terminal({
      fontFamily: getComputedStyle(document.body).getPropertyValue('--mono'),
      fontSize: 13,
      lineHeight: 1.2,
      scrollback: 5000,
      minimumContrastRatio: 4.5,
      theme: THEME,
      linkHandler: { activate() {} }, // output stays text
    }))
    terminal.loadAddon((this.#fit = new FitAddon()))
    terminal.open(this.#screen)
    // With no shell to take it, Tab goes on to the button for a new one.
    terminal.attachCustomKeyEventHandler(
      ({ key, shiftKey }) => key !== 'Tab' || (!shiftKey && this.#process !== null),
    )
    terminal.onData((text) =>
      this.#type(
        Array.from(new TextEncoder().encode(text), (x) => String.fromCharCode(x)).join(''),
      ),
    )
    terminal.onBinary((binary) => this.#type(binary))
    terminal.onResize(() => this.#resize())
  }

  get #pty() {
    return { size: { cols: this.#terminal.cols, rows: this.#terminal.rows } }
  }

  #resize() {
    if (!this.#started) return
    // A failure shows in the stream, and the size is sent again when that comes back.
    this.#guest
      .call(`${PROCESS}/Update`, { process: this.#process, pty: this.#pty })
      .catch(() => {})
  }

  #type(binary) {
    if (!this.#process) return
    this.#unsent.push(binary)
    this.#send()
  }

  /** One request at a time, or keys could overtake each other. */
  async #send() {
    if (this.#sending || !this.#started) return
    this.#sending = true
    try {
      while (this.#unsent.length) {
        const all = this.#unsent.join('')
        this.#unsent = all.length > MOST_AT_ONCE ? [all.slice(MOST_AT_ONCE)] : []
        await this.#guest.call(`${PROCESS}/SendInput`, {
          process: this.#process,
          input: { pty: btoa(all.slice(0, MOST_AT_ONCE)) },
        })
      }
    } catch (error) {
      this.#unsent = [] // half of a command must not be run later
      if (this.#process)
        fill(this.#status, problem({ message: `what you typed was not sent: ${error.message}` }))
    } finally {
      this.#sending = false
    }
  }

  #hangUp() {
    if (!this.#process) return
    // The page is going, so there is nobody to tell if this fails.
    this.#guest
      .call(
        `${PROCESS}/SendSignal`,
        { process: this.#process, signal: 'SIGNAL_SIGHUP' },
        { keepalive: true },
      )
      .catch(() => {})
    this.forget()
  }

  #open(signal) {
    if (this.#process)
      return this.#guest.stream(
        `${PROCESS}/Connect`,
        { process: this.#process, offset: this.#offset },
        signal,
      )
    this.#process = { tag: `dashboard-${crypto.getRandomValues(new Uint32Array(2)).join('')}` }
    const process = {
      cmd: '/bin/sh',
      args: ['-c', '[ -x /bin/bash ] && exec /bin/bash -il; exec /bin/sh -il'],
      envs: VARIABLES,
    }
    return this.#guest.stream(
      `${PROCESS}/Start`,
      { ...this.#process, process, pty: this.#pty },
      signal,
    )
  }

  /** Returns how the shell ended, if it did. */
  async #listen(signal) {
    let undrawn = 0
    for await (const { event } of this.#open(signal)) {
      if (event.start) {
        this.#started = true
        fill(
          this.#status,
          muted(
            h('kbd', {}, 'Shift'),
            ' ',
            h('kbd', {}, 'Tab'),
            ' leaves the terminal. The shell ends when you leave this sandbox.',
          ),
        )
        this.#resize()
        this.#send()
      } else if (event.data?.pty) {
        const data = Uint8Array.from(atob(event.data.pty), (x) => x.charCodeAt(0))
        if (this.#offset !== null) this.#offset += data.length
        const drawn = new Promise((resolve) => this.#terminal.write(data, resolve))
        if ((undrawn += data.length) > MOST_AT_ONCE) {
          await drawn // so that a flood waits in the guest, and not in this page's memory
          undrawn = 0
        }
      } else if (event.end) return `the shell has ended (${event.end.status})`
    }
    return null
  }

  async #follow(signal) {
    let ending = null
    while (!ending && !signal.aborted) {
      try {
        ending = await whileVisible(signal, (inView) => this.#listen(inView))
      } catch (error) {
        if (error.code === 'out_of_range')
          this.#offset = null // go on from what is left
        else if (error.code === 'not_found') ending = 'the shell has ended'
        else if (error.status === 200 && error.code !== 'unavailable') ending = error.message
        else if (error.name !== 'AbortError') fill(this.#status, muted('Reconnecting…'))
      }
      if (!ending) await until(signal, { ms: 500 }).then(() => visible(signal))
    }
    if (!ending) return
    this.forget()
    const again = () => {
      this.#terminal.reset()
      this.#terminal.focus()
      this.#follow(signal)
    }
    fill(
      this.#status,
      muted(ending.replace(/^./, (first) => first.toUpperCase())),
      button('New shell', again),
    )
  }
}
