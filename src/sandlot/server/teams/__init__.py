"""Who may call: API keys, and the tokens that open one sandbox."""
