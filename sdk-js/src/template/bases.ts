/** What a template starts from. */
import { type PathLike, statSync } from 'node:fs'
import { dirname, isAbsolute, resolve } from 'node:path'
import { InvalidArgumentError } from '../errors.js'
import { caller, contentOf, invalid, normalized, strings, word, words } from './arguments.js'
import { TemplateBuilder } from './builder.js'
import { load } from './manifest.js'
import { type Base, DEFAULT_IMAGE, type Recipe, recipeOf, recipes } from './recipe.js'

export interface TemplateOptions {
  /** The folder that files are copied from. By default, as in E2B, that of the calling program. */
  fileContextPath?: PathLike
  /** What to leave out, after what its `.dockerignore` does. */
  fileIgnorePatterns?: string[]
}

export interface RegistryLogin {
  username?: string
  password?: string
}

/** The login is for the registry of the first image that is pulled. */
export interface DockerfileOpts extends RegistryLogin {
  /** Values for its `ARG`s. */
  args?: Record<string, string>
  /** The stage to stop at. By default the last. */
  target?: string
}

function login({ username, password }: RegistryLogin): Recipe['registry'] {
  if (username === undefined && password === undefined) return undefined
  if (username && password) return { type: 'registry', username, password }
  throw new InvalidArgumentError('a registry needs both a username and a password')
}

export class TemplateFromImage extends TemplateBuilder {
  constructor({ fileContextPath, fileIgnorePatterns }: TemplateOptions = {}) {
    super()
    const program = caller()?.file ?? ''
    const beside = isAbsolute(program) ? dirname(program) : '.'
    recipes.set(this, {
      base: { kind: 'image', name: DEFAULT_IMAGE },
      context: resolve(fileContextPath ? word(fileContextPath, 'the context') : beside),
      choseContext: Boolean(fileContextPath),
      ignore: fileIgnorePatterns?.length ? words(fileIgnorePatterns, 'an ignore pattern') : [],
      force: false,
      forceSteps: false,
      steps: [],
      resources: {},
    })
  }

  private from(base: Base, registry?: Recipe['registry']): TemplateBuilder {
    const recipe = recipeOf(this)
    Object.assign(recipe, { base, registry, force: recipe.forceSteps })
    return this
  }

  /** Starts from an image in any OCI registry, which the server pulls. */
  fromImage(image: string, credentials: RegistryLogin = {}): TemplateBuilder {
    return this.from({ kind: 'image', name: word(image, 'image') }, login(credentials))
  }

  /** Starts from the server's `base`, which needs no registry. */
  fromBaseImage(): TemplateBuilder {
    return this.fromImage(DEFAULT_IMAGE)
  }

  fromDebianImage(variant = 'stable'): TemplateBuilder {
    return this.fromImage(`debian:${variant}`)
  }

  fromUbuntuImage(variant = 'latest'): TemplateBuilder {
    return this.fromImage(`ubuntu:${variant}`)
  }

  fromFedoraImage(variant = '44'): TemplateBuilder {
    return this.fromImage(`fedora:${variant}`)
  }

  fromAlpineImage(variant = '3.24'): TemplateBuilder {
    return this.fromImage(`alpine:${variant}`)
  }

  fromArchImage(variant = 'latest'): TemplateBuilder {
    return this.fromImage(`archlinux:${variant}`)
  }

  fromPythonImage(version = '3'): TemplateBuilder {
    return this.fromImage(`python:${version}`)
  }

  fromNodeImage(variant = 'lts'): TemplateBuilder {
    return this.fromImage(`node:${variant}`)
  }

  fromBunImage(variant = 'latest'): TemplateBuilder {
    return this.fromImage(`oven/bun:${variant}`)
  }

  /** Starts from an image in Amazon ECR. */
  fromAWSRegistry(
    image: string,
    credentials: { accessKeyId: string; secretAccessKey: string; region: string },
  ): TemplateBuilder {
    const registry = {
      type: 'aws' as const,
      awsAccessKeyId: word(credentials.accessKeyId, 'accessKeyId'),
      awsSecretAccessKey: word(credentials.secretAccessKey, 'secretAccessKey'),
      awsRegion: word(credentials.region, 'region'),
    }
    return this.from({ kind: 'image', name: word(image, 'image') }, registry)
  }

  /** Starts from an image in Google's registry. The account is an object, or a file in the context. */
  fromGCPRegistry(
    image: string,
    { serviceAccountJSON: account }: { serviceAccountJSON: object | string },
  ): TemplateBuilder {
    const given =
      typeof account === 'object' ? JSON.stringify(account) : word(account, 'serviceAccountJSON')
    // An error about the key as a path would show it.
    const serviceAccountJson = /^\s*\{/.test(given)
      ? given
      : contentOf(resolve(recipeOf(this).context, given))
    return this.from(
      { kind: 'image', name: word(image, 'image') },
      { type: 'gcp', serviceAccountJson },
    )
  }

  /** Starts from another template, given as `name` or `name:tag`. */
  fromTemplate(template: string): TemplateBuilder {
    return this.from({ kind: 'template', name: word(template, 'template') })
  }

  /** Starts from what Docker would build. The server reads it, so `build` throws its errors. */
  fromDockerfile(contentOrPath: PathLike, opts: DockerfileOpts = {}): TemplateBuilder {
    const source = word(contentOrPath, 'the Dockerfile')
    const path = /[\r\n]|^\s*from\s/i.test(source) ? undefined : source
    const text = path ? contentOf(path) : normalized(source)
    const args = Object.fromEntries(strings(opts.args ?? {}, 'args'))
    const target = opts.target == null ? undefined : word(opts.target, 'target')
    return this.from({ kind: 'dockerfile', text, path, args, target }, login(opts))
  }

  /** Starts from a `docker save` or OCI archive. `image` picks one, if it holds several. */
  fromArchive(path: PathLike, opts: { image?: string } = {}): TemplateBuilder {
    const file = resolve(word(path, 'path'))
    if (!statSync(file, { throwIfNoEntry: false })?.isFile()) {
      throw invalid(`${file} is not a file`, 'Make one with `docker save -o FILE IMAGE`.')
    }
    return this.from({
      kind: 'archive',
      path: file,
      image: opts.image && word(opts.image, 'image'),
    })
  }

  /**
   * Reads a `sandlot.yaml`, whose name and resources become the defaults of `build`. The context is
   * by default the file's folder. The options are for its base, and override the file's.
   *
   * @throws TemplateError With the line and the cause, if the file is wrong.
   */
  fromYaml(path: PathLike = 'sandlot.yaml', opts: DockerfileOpts = {}): TemplateBuilder {
    const file = word(path, 'path')
    const recipe = recipeOf(this)
    if (!recipe.choseContext) recipe.context = resolve(dirname(file))
    load(file, this, opts)
    recipe.registry = login(opts)
    if (recipe.registry && !['image', 'dockerfile'].includes(recipe.base.kind)) {
      throw new InvalidArgumentError(`${file} pulls no image, so it needs no password`)
    }
    return this
  }
}
