/** A template's steps. */
import type { PathLike } from 'node:fs'
import { isAbsolute, posix, sep } from 'node:path'
import { Bound } from '../core/config.js'
import { onlyKnown } from '../core/options.js'
import { UnsupportedError } from '../errors.js'
import {
  caller,
  invalid,
  octal,
  type Paths,
  quote,
  strings,
  whole,
  word,
  words,
  type Words,
} from './arguments.js'
import { ReadyCmd } from './ready.js'
import { recipeOf, type Step } from './recipe.js'

interface AsUser {
  /** Runs this step alone as someone else. */
  user?: string
}

export interface CopyOpts {
  /** Sends the files even if the server has them, and rebuilds from here. */
  forceUpload?: boolean
  /** Their owner, as `name` or `name:group`. By default the current user. */
  user?: string
  mode?: number
  /** Copies what links lead to, in place of the links. */
  resolveSymlinks?: boolean
  /** Whether to compress the upload. By default, unless the server is on this machine. */
  gzip?: boolean
}

export interface CopyItem extends CopyOpts {
  src: Paths
  dest: PathLike
}

/** A template that takes no more steps. Pass it to `Template.build`. */
export type TemplateFinal = object
export type TemplateClass = TemplateBuilder | TemplateFinal

const flags = (wanted: Record<string, unknown>) =>
  Object.keys(wanted).filter((flag) => wanted[flag])

function withinContext(source: string): string {
  const portable = source.replaceAll(sep, '/')
  if (!isAbsolute(source) && posix.normalize(portable).split('/')[0] !== '..') return portable
  throw invalid(
    `${JSON.stringify(source)} is outside the build's context`,
    "Give a relative path that stays inside the context's folder.",
  )
}

function noDevContainers(directory: string): never {
  throw new UnsupportedError(`the dev container in ${directory} needs Docker inside the sandbox`, {
    hint: 'Build its own Dockerfile, with `fromDockerfile`.',
  })
}

/** Each call adds a step, and returns the builder. Nothing happens until `Template.build`. */
export class TemplateBuilder extends Bound {
  private add(type: Step['type'], args: string[], upload: Partial<Step> = {}): this {
    const recipe = recipeOf(this)
    const place = caller()
    const origin = recipe.origin ?? (place ? `${place.file}, line ${place.line}` : 'the program')
    recipe.steps.push({
      type,
      args,
      force: recipe.forceSteps || Boolean(upload.forceUpload),
      origin,
      ...upload,
    })
    return this
  }

  /**
   * Copies files, or a folder's content, from the context, less what is ignored.
   *
   * @param src Relative to the context. It may hold `*`, `?`, `[…]` and `**`.
   * @param dest A relative one starts at the working directory.
   */
  copy(
    src: Paths,
    dest: PathLike,
    { user, mode, forceUpload, resolveSymlinks, gzip }: CopyOpts = {},
  ): this {
    const rest = [
      word(dest, 'dest'),
      user ? word(user, 'user') : '',
      mode == null ? '' : octal(mode),
    ]
    for (const source of words(src, 'src')) {
      this.add('COPY', [withinContext(source), ...rest], { forceUpload, resolveSymlinks, gzip })
    }
    return this
  }

  /** Calls `copy` for each item. */
  copyItems(items: CopyItem[]): this {
    for (const item of items) {
      onlyKnown(
        item,
        ['src', 'dest', 'forceUpload', 'user', 'mode', 'resolveSymlinks', 'gzip'],
        'an item',
      )
      this.copy(item.src, item.dest, item)
    }
    return this
  }

  /** Runs a shell command. A list of them is one step, which stops at the first failure. */
  runCmd(command: Words, { user }: AsUser = {}): this {
    return this.add('RUN', [
      words(command, 'command').join(' && '),
      ...(user ? [word(user, 'user')] : []),
    ])
  }

  private runOn(program: string[], operands: string[], opts: AsUser): this {
    const ending = operands.some((each) => each.startsWith('-')) ? ['--'] : []
    return this.runCmd([...program, ...ending, ...operands].map(quote).join(' '), opts)
  }

  /** Runs `rm`. Wildcards are not expanded. */
  remove(path: Paths, opts: AsUser & { force?: boolean; recursive?: boolean } = {}): this {
    return this.runOn(
      ['rm', ...flags({ '-r': opts.recursive, '-f': opts.force })],
      words(path, 'path'),
      opts,
    )
  }

  /** Runs `mv`. */
  rename(src: PathLike, dest: PathLike, opts: AsUser & { force?: boolean } = {}): this {
    return this.runOn(
      ['mv', ...flags({ '-f': opts.force })],
      [word(src, 'src'), word(dest, 'dest')],
      opts,
    )
  }

  /** Makes folders, and those above them. */
  makeDir(path: Paths, opts: AsUser & { mode?: number } = {}): this {
    const mode = opts.mode == null ? [] : ['-m', octal(opts.mode)]
    return this.runOn(['mkdir', '-p', ...mode], words(path, 'path'), opts)
  }

  /** Makes `dest` a link to `src`. */
  makeSymlink(src: PathLike, dest: PathLike, opts: AsUser & { force?: boolean } = {}): this {
    return this.runOn(
      ['ln', '-s', ...flags({ '-f': opts.force })],
      [word(src, 'src'), word(dest, 'dest')],
      opts,
    )
  }

  /** Clones a repository. With `branch`, only that one. */
  gitClone(
    url: string,
    path?: PathLike,
    opts: AsUser & { branch?: string; depth?: number } = {},
  ): this {
    const program = ['git', 'clone']
    if (opts.branch) program.push('--branch', word(opts.branch, 'branch'), '--single-branch')
    if (opts.depth) program.push('--depth', String(whole(opts.depth, 'depth', 1, 2 ** 31 - 1)))
    return this.runOn(program, [word(url, 'url'), ...(path ? [word(path, 'path')] : [])], opts)
  }

  private install(program: string[], packages: Words | undefined, asRoot?: boolean): this {
    const names = packages?.length ? words(packages, 'packages') : []
    return this.runCmd([...program, ...names].join(' '), { user: asRoot ? 'root' : undefined })
  }

  /**
   * Installs packages, or the project in the working directory, for all or, if `g` is false, for
   * this user. As in E2B, the shell reads the names here and in the other `…Install` calls. So
   * `'-r requirements.txt'` works, and a version needs quotes: `"'pandas>=2'"`.
   */
  pipInstall(packages?: Words, { g = true }: { g?: boolean } = {}): this {
    return this.install(
      ['pip install', ...flags({ '--user': !g })],
      packages?.length ? packages : '.',
      g,
    )
  }

  /** Installs packages, or those of `package.json`. `g` installs them globally. */
  npmInstall(packages?: Words, { g, dev }: { g?: boolean; dev?: boolean } = {}): this {
    return this.install(['npm install', ...flags({ '-g': g, '--save-dev': dev })], packages, g)
  }

  /** As `npmInstall`, with Bun. */
  bunInstall(packages?: Words, { g, dev }: { g?: boolean; dev?: boolean } = {}): this {
    return this.install(['bun install', ...flags({ '-g': g, '--dev': dev })], packages, g)
  }

  /** Updates apt's lists and installs packages, as root. */
  aptInstall(
    packages: Words,
    opts: { noInstallRecommends?: boolean; fixMissing?: boolean } = {},
  ): this {
    const program = [
      'apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y',
      ...flags({
        '--no-install-recommends': opts.noInstallRecommends,
        '--fix-missing': opts.fixMissing,
      }),
    ]
    return this.install(program, words(packages, 'packages'), true)
  }

  /** Sets the working directory of later steps and of sandboxes, and makes it if need be. */
  setWorkdir(workdir: PathLike): this {
    return this.add('WORKDIR', [word(workdir, 'workdir')])
  }

  /** Sets the user of later steps and of sandboxes, and makes the account if need be. */
  setUser(user: string): this {
    return this.add('USER', [word(user, 'user')])
  }

  /** Sets variables for later steps and for sandboxes. `$NAME` is expanded, unlike `\$`. */
  setEnvs(envs: Record<string, string>): this {
    const args = strings(envs, 'envs').flatMap(([name, value]) => [
      word(name, "a variable's name"),
      value,
    ])
    return args.length ? this.add('ENV', args) : this
  }

  /** Has the steps after this run even if they are cached. Before the base, the whole build. */
  skipCache(): this {
    recipeOf(this).forceSteps = true
    return this
  }

  /** Names a service that is already up in each new sandbox, and how to tell that it is. */
  setStartCmd(startCommand: string, readyCommand?: string | ReadyCmd): TemplateFinal {
    recipeOf(this).start = word(startCommand, 'the start command')
    return readyCommand == null ? this : this.setReadyCmd(readyCommand)
  }

  /** Names a command that must succeed before the template is ready. */
  setReadyCmd(command: string | ReadyCmd): TemplateFinal {
    recipeOf(this).ready = (command instanceof ReadyCmd ? command : new ReadyCmd(command)).getCmd()
    return this
  }

  /** Throws `UnsupportedError`. */
  addMcpServer(servers: Words): this {
    throw new UnsupportedError(`${String(servers)} cannot be added: that needs E2B's MCP gateway`, {
      hint: 'Install the MCP server with `runCmd`, and start it with `setStartCmd`.',
    })
  }

  /** Throws `UnsupportedError`. */
  betaDevContainerPrebuild(directory: string): this {
    return noDevContainers(directory)
  }

  /** Throws `UnsupportedError`. */
  betaSetDevContainerStart(directory: string): TemplateFinal {
    return noDevContainers(directory)
  }
}
