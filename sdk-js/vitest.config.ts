import { defineConfig } from 'vitest/config'

export default defineConfig({
  // Node 20 has no `await using` of its own.
  oxc: { target: 'es2022' },
  test: {
    globalSetup: 'test/support/setup.ts',
    maxWorkers: 3, // since much of it is waiting
    isolate: false,
    unstubEnvs: true,
    testTimeout: 60_000,
    hookTimeout: 120_000,
    expect: { poll: { timeout: 15_000, interval: 20 } },
  },
})
