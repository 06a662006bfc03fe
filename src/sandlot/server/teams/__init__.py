"""Who may call: teams, their API keys, and the tokens that open one sandbox."""
