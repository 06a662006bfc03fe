/** Finds the server that the SDK is to use. E2B's variables are never read. */
import { existsSync } from 'node:fs'
import { homedir } from 'node:os'
import { join } from 'node:path'
import { ConfigurationError } from '../errors.js'
import { dataFolder, isServing, NotRunning, readLine, readText } from './local.js'

interface Endpoint {
  url: string
  apiKey: string
}

/** Without a final slash. */
export function checkedUrl(text: string): string {
  const url = URL.canParse(text) ? new URL(text) : undefined
  // One that cannot be parsed may hold a password too, and the next error quotes it.
  if (/^(\w+:\/\/)?[^/]*@/.test(text) || (!url && String(text).includes('@'))) {
    throw new ConfigurationError("the server's URL cannot hold a password", {
      hint: 'Send it in `headers`.',
    })
  }
  if (!url || !/^https?:\/\/[^\s?#]+$/i.test(text) || url.port === '0') {
    throw new ConfigurationError(`the server's address, ${text}, is not a URL`, {
      hint: 'Write it as http://HOST:PORT or https://HOST.',
    })
  }
  if (/(^|\.)e2b\.(app|dev)\.*$/.test(url.hostname)) {
    throw new ConfigurationError(`${text} is E2B's cloud, which Sandlot's clients never contact`, {
      hint: 'Leave the URL out to use the local server, or give that of a Sandlot server.',
    })
  }
  return text.replace(/\/+$/, '')
}

function endpoint(url: string, apiKey: string): Endpoint {
  if (typeof apiKey !== 'string' || !/^[ -~]+$/.test(apiKey)) {
    throw new ConfigurationError('the API key is not printable ASCII', {
      hint: 'Look for a stray line break.',
    })
  }
  return { url: checkedUrl(url), apiKey }
}

/** What `sandlot auth login` has saved for this user. */
function savedLogin(): Endpoint | undefined {
  let path
  try {
    path = join(process.env.XDG_CONFIG_HOME || join(homedir(), '.config'), 'sandlot/login.json')
  } catch {
    return undefined // this user has no home folder
  }
  if (!existsSync(path)) return undefined
  try {
    const saved = JSON.parse(readText(path)) as { url: string; api_key: string }
    return endpoint(saved.url, saved.api_key)
  } catch {
    throw new ConfigurationError(`cannot read the login in ${path}`, {
      hint: 'Run `sandlot auth login` again.',
    })
  }
}

function local(apiKey?: string): Endpoint {
  const folder = dataFolder()
  // If it is not serving, whatever has its port now must not be sent the key.
  if (!isServing(folder)) throw new NotRunning(folder)
  return endpoint(readLine(folder, 'url'), apiKey || readLine(folder, 'api-key'))
}

/** A stored key goes only to the server that it is for. */
function storedKey(url: string): string {
  const login = savedLogin()
  if (login?.url === url) return login.apiKey
  try {
    const found = local()
    if (found.url === url) return found.apiKey
  } catch (error) {
    if (!(error instanceof ConfigurationError)) throw error
  }
  throw new ConfigurationError('there is no API key for the server at that URL', {
    hint: 'Pass apiKey, set SANDLOT_API_KEY, or run `sandlot auth login`.',
  })
}

export function locate(givenUrl?: string, givenKey?: string): Endpoint {
  const { env } = process
  const url = givenUrl || env.SANDLOT_URL
  const apiKey = givenKey || env.SANDLOT_API_KEY
  if (url) return endpoint(url, apiKey || storedKey(checkedUrl(url)))
  // Naming a data folder asks for the local server.
  const login = env.SANDLOT_DATA_DIR ? undefined : savedLogin()
  return login ? endpoint(login.url, apiKey || login.apiKey) : local(apiKey)
}
