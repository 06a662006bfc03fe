/** What `sandbox.git` takes. */
import type { CommandStartOpts } from '../commands/types.js'

export type GitRequestOpts = Pick<
  CommandStartOpts,
  'envs' | 'user' | 'cwd' | 'timeoutMs' | 'requestTimeoutMs' | 'signal'
>

/** They go to the remote's host alone, and are not written to the sandbox's disk. */
export interface GitCredentials {
  username?: string
  password?: string
}

export interface GitCloneOpts extends GitRequestOpts, GitCredentials {
  /** By default a folder named after the repository. */
  path?: string
  branch?: string
  depth?: number
  /** Keeps the credentials, given or in the URL, where the sandbox's code can read them. */
  dangerouslyStoreCredentials?: boolean
}

export interface GitInitOpts extends GitRequestOpts {
  bare?: boolean
  initialBranch?: string
}

export interface GitRemoteAddOpts extends GitRequestOpts {
  fetch?: boolean
  /** Changes the URL of a remote that exists. */
  overwrite?: boolean
}

export interface GitCommitOpts extends GitRequestOpts {
  authorName?: string
  authorEmail?: string
  allowEmpty?: boolean
}

export interface GitAddOpts extends GitRequestOpts {
  files?: string[]
  /** Without `files`: everything, or if this is false, what is under the path. */
  all?: boolean
}

export const RESET_MODES = ['soft', 'mixed', 'hard', 'merge', 'keep'] as const
export type GitResetMode = (typeof RESET_MODES)[number]

export interface GitResetOpts extends GitRequestOpts {
  mode?: GitResetMode
  target?: string
  paths?: string[]
}

export interface GitRestoreOpts extends GitRequestOpts {
  paths: string[]
  staged?: boolean
  /** By default true, unless `staged` is. */
  worktree?: boolean
  source?: string
}

export interface GitDeleteBranchOpts extends GitRequestOpts {
  /** For one that is not merged. */
  force?: boolean
}

export interface GitPullOpts extends GitRequestOpts, GitCredentials {
  remote?: string
  branch?: string
}

export interface GitPushOpts extends GitPullOpts {
  /** With a `remote`, the branch then tracks it, unless this is false. */
  setUpstream?: boolean
}

export type GitConfigScope = 'global' | 'local' | 'system'

export interface GitConfigOpts extends GitRequestOpts {
  /** By default 'global'. */
  scope?: GitConfigScope
  /** The repository, for the local scope. */
  path?: string
}

export interface GitDangerouslyAuthenticateOpts extends GitRequestOpts, Required<GitCredentials> {
  /** By default github.com. */
  host?: string
  /** By default https. */
  protocol?: string
}
