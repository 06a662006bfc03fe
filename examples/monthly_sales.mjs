// Totals a CSV of sales by month, inside a sandbox: node monthly_sales.mjs FILE.csv
// The file needs a `date` column (YYYY-MM-DD) and an `amount` column.
import { readFile } from 'node:fs/promises'
import { CommandExitError, Sandbox } from 'sandlot'

// This runs in the sandbox. In an agent, it is the code that the model wrote.
const PROGRAM = `
import collections, csv, datetime, decimal

totals = collections.defaultdict(decimal.Decimal)
with open("sales.csv", encoding="utf-8-sig", newline="") as file:
    for row in csv.DictReader(file, strict=True):
        assert None not in row, "a row has more fields than there are columns"
        month = datetime.date.fromisoformat(row["date"].strip()).strftime("%Y-%m")
        totals[month] += decimal.Decimal(row["amount"])
for month, total in sorted(totals.items()):
    print(f"{month} {total:>12.2f}")
`

async function main(path = 'sales.csv') {
  const sales = await readFile(path)
  const sandbox = await Sandbox.create()
  try {
    await sandbox.files.write('sales.csv', sales)
    const result = await sandbox.commands.run(['python3', '-c', PROGRAM])
    process.stdout.write(result.stdout)
  } finally {
    await sandbox.kill() // from Node 24, or in TypeScript, `await using` does this
  }
}

main(process.argv[2]).catch((error) => {
  console.error(
    error instanceof CommandExitError ? error.stderr : `${error.message}\n${error.hint ?? ''}`,
  )
  process.exitCode = 1
})
