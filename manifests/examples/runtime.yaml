apiVersion: agentmoor.dev/v1alpha1
kind: AgentDefinition
metadata:
  name: reporter
spec:
  system: Report on yesterday's tickets. Keep what you learn in your notes.
  tools: [read, write, bash]
  mcpServers:
    - name: tickets
      url: https://tickets.example.com/mcp
      allowedTools: [search]
      tokenSecretRef: {name: tickets}
  environment:
    networking: {allowedHosts: [example.com]}
    packages: {pip: [pandas]}
  memoryStores: [{name: notes}]
  schedules:
    - {name: daily, cron: "0 7 * * *", timeZone: Europe/Warsaw, task: Write today's report.}
  outputs: {configMapName: reporter-ids}
