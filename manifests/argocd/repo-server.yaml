apiVersion: apps/v1
kind: Deployment
metadata:
  name: argocd-repo-server
spec:
  template:
    spec:
      containers:
        - name: agentmoor
          image: agentmoor:0.1.0
          command: [/var/run/argocd/argocd-cmp-server]
          securityContext:
            runAsNonRoot: true
            runAsUser: 999  # Argo CD's own user, which has to reach the plugin's socket
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: var-files, mountPath: /var/run/argocd}
            - {name: plugins, mountPath: /home/argocd/cmp-server/plugins}
            - {name: agentmoor-plugin, mountPath: /home/argocd/cmp-server/config}
            - {name: agentmoor-tmp, mountPath: /tmp}
      volumes:
        - {name: agentmoor-plugin, configMap: {name: agentmoor-plugin}}
        - {name: agentmoor-tmp, emptyDir: {}}
