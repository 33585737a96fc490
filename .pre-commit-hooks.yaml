- id: matrixgen-render-check
  name: matrixgen render --check
  description: Fail when a policy breaks a rule, or when the files rendered from it are out of date.
  entry: matrixgen render --check
  language: python
  # A policy can render into any file of the project, and a deleted file is drift too.
  pass_filenames: false
  always_run: true
