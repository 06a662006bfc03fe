/** What git reports about a repository. */

export type GitStatusLabel =
  | 'conflict'
  | 'renamed'
  | 'copied'
  | 'deleted'
  | 'added'
  | 'modified'
  | 'typechange'
  | 'untracked'
  | 'unknown'

export interface GitFileStatus {
  name: string
  status: GitStatusLabel
  indexStatus: string
  workingTreeStatus: string
  staged: boolean
  renamedFrom?: string
}

export type GitStatus = ReturnType<typeof statusOf>

export interface GitBranches {
  branches: string[]
  /** Undefined while HEAD is detached. */
  currentBranch?: string
}

// In order of precedence, for a file whose two columns differ.
const LABELS = Object.entries<GitStatusLabel>({
  R: 'renamed',
  C: 'copied',
  D: 'deleted',
  A: 'added',
  M: 'modified',
  T: 'typechange',
  '?': 'untracked',
})
const FIELDS_BEFORE_NAME: Record<string, number> = { 1: 8, 2: 9, u: 10, '?': 1 }

/** Of `git status --porcelain=2 --branch -z`. */
export function statusOf(output: string) {
  const branch = new Map<string, string>()
  const fileStatus: GitFileStatus[] = []
  const records = output.split('\0').values()
  for (const record of records) {
    const fields = record.split(' ')
    const [kind = '', second = ''] = fields
    if (kind === '#') branch.set(second, fields.slice(2).join(' '))
    const skipped = FIELDS_BEFORE_NAME[kind]
    if (typeof skipped !== 'number') continue
    const columns = kind === '?' ? '??' : second.replaceAll('.', ' ')
    const label = LABELS.find(([letter]) => columns.includes(letter))?.[1] ?? 'unknown'
    fileStatus.push({
      name: fields.slice(skipped).join(' '),
      status: kind === 'u' ? 'conflict' : label,
      indexStatus: columns.charAt(0),
      workingTreeStatus: columns.charAt(1),
      staged: !/^[ ?]/.test(columns),
      ...(kind === '2' && { renamedFrom: records.next().value }),
    })
  }
  const [ahead = 0, behind = 0] = branch.get('branch.ab')?.match(/\d+/g)?.map(Number) ?? []
  const head = branch.get('branch.head')
  const count = (label: GitStatusLabel) => fileStatus.filter((each) => each.status === label).length
  const stagedCount = fileStatus.filter((each) => each.staged).length
  return {
    currentBranch: head === '(detached)' ? undefined : head,
    upstream: branch.get('branch.upstream'),
    ahead,
    behind,
    detached: head === '(detached)',
    fileStatus,
    isClean: fileStatus.length === 0,
    hasChanges: fileStatus.length > 0,
    hasStaged: stagedCount > 0,
    hasUntracked: count('untracked') > 0,
    hasConflicts: count('conflict') > 0,
    totalCount: fileStatus.length,
    stagedCount,
    unstagedCount: fileStatus.length - stagedCount,
    untrackedCount: count('untracked'),
    conflictCount: count('conflict'),
  }
}

/** Of lines that are `%(HEAD)` and a name. */
export function branchesOf(output: string): GitBranches {
  const lines = output.split('\n').filter(Boolean)
  const current = lines.find((line) => line.startsWith('*'))
  return { branches: lines.map((line) => line.slice(1)), currentBranch: current?.slice(1) }
}
