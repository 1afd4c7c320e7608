"""The packed pass: many prompts as one tree of tokens, each shared token computed once."""
