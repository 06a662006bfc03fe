/** A recipe as the request that starts its build, and the uploads that must come before. */
import { stat } from 'node:fs/promises'
import { posix } from 'node:path'
import type { Wire } from '../core/control.js'
import { FileUploadError } from '../errors.js'
import { invalid } from './arguments.js'
import { ignoredIn, Selection } from './context.js'
import { ofBuilder, ofDockerfile } from './patterns.js'
import { bundle, explained, type Payload, wholeFile } from './payload.js'
import type { Recipe, Step } from './recipe.js'

/** It reads every file. `sources` are the paths that a Dockerfile can use. */
export async function planOf(recipe: Recipe, sources: string[], signal?: AbortSignal) {
  const { base, context } = recipe
  const uploads: Payload[] = []

  function uploaded(payload: Payload) {
    uploads.push(payload)
    return { filesHash: payload.hash }
  }

  async function selection(links: 'keep' | 'resolve' | 'confine', dockerfile?: string) {
    if (!(await stat(context).catch(() => undefined))?.isDirectory()) {
      throw invalid(`the build's context, ${context}, is not a folder`, 'Check the path.')
    }
    return new Selection(context, ignoredIn(context, dockerfile, recipe.ignore), links, signal)
  }

  async function baseFields(): Promise<Wire['Start']> {
    if (base.kind === 'archive') {
      const { image, asIs } = base
      return { fromArchive: { ...uploaded(await wholeFile(base.path, signal)), image, asIs } }
    }
    if (base.kind !== 'dockerfile') {
      return base.kind === 'image' ? { fromImage: base.name } : { fromTemplate: base.name }
    }
    const fields = { text: base.text, args: base.args, target: base.target }
    if (!sources.length) return { fromDockerfile: fields }
    const files = await selection('confine', base.path)
    for (const source of sources) await files.add(ofDockerfile(source))
    return {
      fromDockerfile: {
        ...fields,
        ...uploaded(await bundle(files, { label: 'the context', signal })),
      },
    }
  }

  async function stepFields({ type, args, force, ...step }: Step): Promise<Wire['Step']> {
    if (type !== 'COPY') return { type, args, force }
    const [source = ''] = args
    const files = await selection(step.resolveSymlinks ? 'resolve' : 'keep')
    await files.add(ofBuilder(source))
    const isAll = /^\.\/?$/.test(posix.normalize(source))
    if (!(files.entries.size || isAll)) {
      throw new FileUploadError(
        `${step.origin}: nothing in ${context} matches ${JSON.stringify(source)}`,
        {
          hint: 'Check the path, and that .dockerignore does not leave it out.',
        },
      )
    }
    const about = {
      label: isAll ? 'the context' : source,
      gzip: step.gzip,
      force: step.forceUpload,
      signal,
    }
    return { type, args, force, ...uploaded(await bundle(files, about)) }
  }

  try {
    const opening = await baseFields()
    const steps = []
    for (const step of recipe.steps) steps.push(await stepFields(step))
    const { registry: fromImageRegistry, force, start: startCmd, ready: readyCmd } = recipe
    const request: Wire['Start'] = {
      ...opening,
      fromImageRegistry,
      force,
      steps,
      startCmd,
      readyCmd,
    }
    return { request, uploads }
  } catch (error) {
    throw explained(error)
  }
}
