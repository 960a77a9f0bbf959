resources:
  - notes.yaml
