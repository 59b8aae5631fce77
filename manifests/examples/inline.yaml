apiVersion: agentmoor.dev/v1alpha1
kind: AgentDefinition
metadata:
  name: fact-checker
spec:
  model: claude-haiku-4-5
  system: Check each claim against a source, and say which you could not check.
  tools: [read, web_search, "web_fetch:ask"]
  skills:
    - anthropic: xlsx
    - files:
        SKILL.md: |
          ---
          name: verdicts
          description: The wording of verdicts. Use when reporting on a claim.
          ---
          Rate each claim as supported, contradicted or unchecked.
  knowledge:
    - source: {configMap: {name: handbook}}
  mcpServers:
    - {name: docs, url: "https://example.com/mcp", allowedTools: [search, "suggest_edit:ask"]}
  outputs: {configMapName: fact-checker-ids}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: handbook
data:
  sources.md: Prefer standards and vendors' own documentation to blog posts.
---
apiVersion: agentmoor.dev/v1alpha1
kind: AgentDefinition
metadata:
  name: editor
spec:
  model: sonnet
  system: Edit the draft. Have every factual claim checked first.
  subagents:
    - name: fact-checker
