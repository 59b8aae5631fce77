model: claude-haiku-4-5
prompt: Answer in one sentence.
