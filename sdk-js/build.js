// Compiles src into dist/esm and dist/cjs, each with its declarations.
import { execFileSync } from 'node:child_process'
import { cpSync, rmSync, writeFileSync } from 'node:fs'
import process from 'node:process'

const tsc = (flags) =>
  execFileSync(
    process.execPath,
    ['node_modules/typescript/bin/tsc', '-p', 'tsconfig.build.json', ...flags.split(' ')],
    { stdio: 'inherit' },
  )

rmSync('dist', { recursive: true, force: true })
tsc('--outDir dist/esm --declaration')
// The copy's declarations stay, and its scripts are replaced.
cpSync('dist/esm', 'dist/cjs', { recursive: true })
tsc('--outDir dist/cjs --module commonjs --moduleResolution node10 --noCheck --noResolve')
writeFileSync('dist/cjs/package.json', '{ "type": "commonjs" }\n')
cpSync('../LICENSE', 'LICENSE')
