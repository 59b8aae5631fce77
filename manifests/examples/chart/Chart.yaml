apiVersion: v2
name: helper
description: An application's chart that holds an agent. `helm install --wait` waits for the agent.
version: 1.0.0
