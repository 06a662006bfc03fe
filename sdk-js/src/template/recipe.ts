/** What a template is to be built from, as the builder has collected it. */
import type { Wire } from '../core/control.js'
import { InvalidArgumentError } from '../errors.js'
import type { Isolation } from '../sandbox/isolation.js'

/** E2B's name for it, which the server takes to mean `base`. */
export const DEFAULT_IMAGE = 'e2bdev/base'

export interface Dockerfile {
  kind: 'dockerfile'
  text: string
  path?: string
  args: Record<string, string>
  target?: string
}

export type Base =
  | { kind: 'image' | 'template'; name: string }
  | { kind: 'archive'; path: string; image?: string; asIs?: boolean }
  | Dockerfile

export interface Step {
  type: 'RUN' | 'COPY' | 'ENV' | 'WORKDIR' | 'USER'
  args: string[]
  force: boolean
  /** The file and the line that asked for it. */
  origin: string
  forceUpload?: boolean
  resolveSymlinks?: boolean
  gzip?: boolean
}

export interface Resources {
  /** With `memoryMB`, the size of the build and of its sandboxes. */
  cpuCount?: number
  memoryMB?: number
  /** With `maxMemoryMB`, the most that its sandboxes can be given. */
  maxCpuCount?: number
  maxMemoryMB?: number
  /** The room that its sandboxes must have. */
  minFreeDiskMb?: number
}

export interface Recipe {
  base: Base
  context: string
  /** Whether the program named the context. */
  choseContext: boolean
  ignore: string[]
  /** The whole build is done afresh. */
  force: boolean
  /** Steps that are added now are. */
  forceSteps: boolean
  registry?: Wire['Start']['fromImageRegistry']
  steps: Step[]
  /** Of steps that are added now, if that is not the calling program. */
  origin?: string
  start?: string
  ready?: string
  /** This and the rest yield to the options of `build`. */
  name?: string
  resources: Resources
  isolation?: Isolation
}

/** Kept apart from the builders, so that printing one shows no registry's password. */
export const recipes = new WeakMap<object, Recipe>()

export function recipeOf(template: object): Recipe {
  const recipe = recipes.get(template)
  if (recipe) return recipe
  throw new InvalidArgumentError('a template is what `Template()` and its calls return', {
    hint: 'Begin with `Template().fromBaseImage()`, or another base.',
  })
}
