export const VERSION = '0.1.0' // from sandlot.__version__, by scripts/generate
