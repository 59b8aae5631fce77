apiVersion: agentmoor.dev/v1alpha1
kind: AgentDefinition
metadata:
  name: clerk
spec:
  system: Summarize each referral, then enter it.
  tools: [read]
  mcpServers:
    - {name: mesh, ref: {kind: MeshExport, name: mesh}, allowedTools: [nlp_summarizer]}
    - {name: triage, ref: {kind: WorkflowBundle, name: triage}}
