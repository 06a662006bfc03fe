/** `sandbox.git`. */
import { unescape } from 'node:querystring'
import type { CommandResult } from '../commands/types.js'
import type { Link } from '../core/link.js'
import type * as options from './options.js'
import { RESET_MODES } from './options.js'
import { Runner, WEB_URL } from './runner.js'
import { branchesOf, type GitBranches, type GitStatus, statusOf } from './state.js'

type Done = Promise<CommandResult>

const flag = (option: string, value?: boolean | string | number) =>
  !value ? [] : value === true ? [option] : [`${option}=${value}`]

/**
 * Runs the template's git. `path` is the repository. By default there is no timeout. If git fails,
 * `CommandExitError` has its output. A remote that does not let it in gives `GitAuthError`.
 */
export class Git {
  /** @internal */
  constructor(private readonly link: Link) {}

  async clone(url: string, opts: options.GitCloneOpts = {}): Done {
    const git = new Runner(this.link, 'clone', opts)
    let { username, password } = opts
    const inUrl = WEB_URL.exec(url)?.[2]
    if (inUrl && !password) {
      const [name = '', ...rest] = inUrl.split(':').map((each) => unescape(each))
      username = name
      password = rest.join(':') || 'x-oauth-basic' // the name is then a token
    }
    let address = inUrl ? url.replace(WEB_URL, '$1$3$4') : url
    if (password) git.authenticate(address, { username, password })
    if (username && password && opts.dangerouslyStoreCredentials) {
      const kept = `${encodeURIComponent(username)}:${encodeURIComponent(password)}`
      address = address.replace('://', `://${kept}@`)
    }
    const branch = opts.branch ? [`--branch=${opts.branch}`, '--single-branch'] : []
    const target = opts.path ? [opts.path] : []
    return git.contact('clone', ...branch, ...flag('--depth', opts.depth), '--', address, ...target)
  }

  /** Makes a repository, and its folder if need be. */
  async init(path: string, opts: options.GitInitOpts = {}): Done {
    const flags = [...flag('--bare', opts.bare), ...flag('--initial-branch', opts.initialBranch)]
    return new Runner(this.link, 'init', opts).run('init', ...flags, '--', path)
  }

  /** The branch, how it stands to its upstream, and the files that differ. */
  async status(path: string, opts: options.GitRequestOpts = {}): Promise<GitStatus> {
    const git = new Runner(this.link, 'status', opts, path)
    return statusOf((await git.run('status', '--porcelain=2', '--branch', '-z')).stdout)
  }

  async add(path: string, opts: options.GitAddOpts = {}): Done {
    const files = [opts.files ?? []].flat()
    const which = files.length ? ['--', ...files] : [opts.all === false ? '.' : '-A']
    return new Runner(this.link, 'add', opts, path).run('add', ...which)
  }

  /** Commits what is staged, by default as the configured user. */
  async commit(path: string, message: string, opts: options.GitCommitOpts = {}): Done {
    const name = opts.authorName ? ['-c', `user.name=${opts.authorName}`] : []
    const email = opts.authorEmail ? ['-c', `user.email=${opts.authorEmail}`] : []
    const git = new Runner(this.link, 'commit', opts, path)
    return git.run(
      ...name,
      ...email,
      'commit',
      '-m',
      message,
      ...flag('--allow-empty', opts.allowEmpty),
    )
  }

  /** Resets HEAD, or only `paths`, to `target`. By default that is a mixed reset to HEAD. */
  async reset(path: string, opts: options.GitResetOpts = {}): Done {
    const git = new Runner(this.link, 'reset', opts, path)
    const { mode, target, paths } = opts
    if (mode && !RESET_MODES.includes(mode)) {
      throw git.call.invalid(`mode must be one of ${RESET_MODES.join(', ')}`)
    }
    const which = paths?.length ? ['--', ...paths] : []
    return git.run('reset', ...flag(`--${mode}`, Boolean(mode)), ...git.names(target), ...which)
  }

  /** Restores `paths` in the working tree, or with `staged` alone, only in the index. */
  async restore(path: string, opts: options.GitRestoreOpts): Done {
    const git = new Runner(this.link, 'restore', opts, path)
    const { paths, staged, worktree = !staged, source } = opts
    if (!(paths?.length && (staged || worktree))) {
      throw git.call.invalid('restore needs at least one path, and `staged` or `worktree`')
    }
    const where = [...flag('--staged', staged), ...flag('--worktree', worktree)]
    return git.run('restore', ...where, ...flag('--source', source), '--', ...paths)
  }

  /** @throws GitUpstreamError If it is not clear where to push. */
  async push(path: string, opts: options.GitPushOpts = {}): Done {
    const git = new Runner(this.link, 'push', opts, path)
    const remote = await git.authenticateTo(opts, '--push')
    const target = git.names(remote ?? (opts.branch && 'origin'), opts.branch ?? (remote && 'HEAD'))
    const tracks = opts.setUpstream !== false && target.length > 0
    return git.contact('push', ...flag('--set-upstream', tracks), ...target)
  }

  /** @throws GitUpstreamError If it is not clear what to pull. */
  async pull(path: string, opts: options.GitPullOpts = {}): Done {
    const git = new Runner(this.link, 'pull', opts, path)
    const remote = await git.authenticateTo(opts)
    return git.contact('pull', ...git.names(remote ?? (opts.branch && 'origin'), opts.branch))
  }

  /** The local branches. */
  async branches(path: string, opts: options.GitRequestOpts = {}): Promise<GitBranches> {
    const git = new Runner(this.link, 'branches', opts, path)
    const format = '--format=%(HEAD)%(refname:lstrip=2)'
    return branchesOf((await git.run('for-each-ref', format, 'refs/heads')).stdout)
  }

  /** Makes a branch at HEAD, and switches to it. */
  async createBranch(path: string, branch: string, opts: options.GitRequestOpts = {}): Done {
    const git = new Runner(this.link, 'createBranch', opts, path)
    return git.run('checkout', '-b', ...git.names(branch))
  }

  /** Switches to a branch, tag or commit. */
  async checkoutBranch(path: string, branch: string, opts: options.GitRequestOpts = {}): Done {
    const git = new Runner(this.link, 'checkoutBranch', opts, path)
    return git.run('checkout', ...git.names(branch), '--')
  }

  async deleteBranch(path: string, branch: string, opts: options.GitDeleteBranchOpts = {}): Done {
    const git = new Runner(this.link, 'deleteBranch', opts, path)
    return git.run('branch', opts.force ? '-D' : '-d', ...git.names(branch))
  }

  async remoteAdd(
    path: string,
    name: string,
    url: string,
    opts: options.GitRemoteAddOpts = {},
  ): Done {
    const git = new Runner(this.link, 'remoteAdd', opts, path)
    const exists = opts.overwrite && (await git.lookup(2, 'remote', 'get-url', ...git.names(name)))
    const result = await git.run('remote', exists ? 'set-url' : 'add', ...git.names(name, url))
    return opts.fetch ? git.contact('fetch', name) : result
  }

  /** A remote's URL, or undefined if there is no such remote. */
  async remoteGet(
    path: string,
    name: string,
    opts: options.GitRequestOpts = {},
  ): Promise<string | undefined> {
    const git = new Runner(this.link, 'remoteGet', opts, path)
    return git.lookup(2, 'remote', 'get-url', ...git.names(name))
  }

  async setConfig(key: string, value: string, opts: options.GitConfigOpts = {}): Done {
    const git = new Runner(this.link, 'setConfig', opts)
    return git.run(...git.config(opts), '--', ...git.names(key), value)
  }

  /** A value in that scope, or undefined if it is not set. */
  async getConfig(key: string, opts: options.GitConfigOpts = {}): Promise<string | undefined> {
    const git = new Runner(this.link, 'getConfig', opts)
    return git.lookup(1, ...git.config(opts), '--get', ...git.names(key))
  }

  /** Sets who commits are by. */
  async configureUser(name: string, email: string, opts: options.GitConfigOpts = {}): Done {
    const git = new Runner(this.link, 'configureUser', opts)
    if (!name || !email) throw git.call.invalid('both a name and an email address are required')
    await git.run(...git.config(opts), '--', 'user.name', name)
    return git.run(...git.config(opts), '--', 'user.email', email)
  }

  /** Stores a host's credentials on the sandbox's disk, where its code can read them. */
  async dangerouslyAuthenticate(opts: options.GitDangerouslyAuthenticateOpts): Done {
    const git = new Runner(this.link, 'dangerouslyAuthenticate', opts)
    const { host = 'github.com', protocol = 'https' } = opts
    const fields = { protocol, host, ...git.checked(`${protocol}://${host}`, opts) }
    await git.run('config', '--global', 'credential.helper', 'store')
    const approval = await git.start(['credential', 'approve'], true)
    const lines = Object.entries(fields).map(([name, value]) => `${name}=${value}\n`)
    await approval.sendStdin(`${lines.join('')}\n`, opts)
    return approval.wait()
  }
}
