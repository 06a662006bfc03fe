"""The parts of the SDK that do no network I/O, and so serve its sync and async halves alike."""
