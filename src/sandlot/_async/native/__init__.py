"""Written by hand for each half: I/O, and the calls whose two forms differ in E2B's SDK."""
