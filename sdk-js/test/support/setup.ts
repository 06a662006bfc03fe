import { startServer } from './server.js'

/** The server that most tests share. All of `sandlot env` is set, so E2B's clients use it too. */
export default async function setup() {
  const server = await startServer({ pool_size: 2, grpc_port: 0 })
  Object.assign(process.env, server.env, {
    SHARED_DATA_DIR: server.dataDir,
    XDG_CONFIG_HOME: `${server.dataDir}/no-config`,
  })
  return () =>
    server.stop().catch((error) => {
      process.exitCode = 1 // Vitest only prints a teardown's error
      throw error
    })
}
