"""The operator: watches feed a queue, and one level-based reconcile per object does the rest."""
